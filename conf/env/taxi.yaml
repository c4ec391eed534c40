defaults:
  - gymnasium
  - _self_

id: Taxi-v4
