defaults:
  - gymnasium
  - _self_

id: CliffWalking-v1
