defaults:
  - gymnasium
  - _self_

id: FrozenLake8x8-v1
episodes: 4_000_000
