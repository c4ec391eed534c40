defaults:
  - command
  - _self_

log: ??? # a file, a pattern such as 'logs/*.csv', or a [list]
gamma: null # required: 1 for the plain sum of rewards
target: null # a policy file, a run's folder, uniform, or a [list] to rank; null is the log's target_prob
behavior: null # counts, or a policy file; null is the log's behavior_prob
returns: null # [least,most] that an episode can earn
interval: likelihood # or bound, none
level: 0.95
cut: auto # or bootstrap, terminal

columns: # where the log's own names are not found
  episode: null
  step: null
  state: null # or a [list] of columns
  action: null
  reward: null
  behavior_prob: null
  target_prob: null
  next_state: null
  done: null
  terminated: null
  truncated: null
names: null # of all the columns, for a file with no header
rewards: on_action # or on_arrival: a row's reward is for the action before, and the last row has no action
one_step: false # every row is a whole episode
files: null # separate or continued, where episodes could run on from one file to the next
decimal: null # '.' or ',', where numbers such as 1,234 leave it open
encoding: utf-8 # or cp1252, utf-16, gbk and so on
