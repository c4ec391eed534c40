# @package _global_
# Li's study of episodes per evaluation, epsilon and lambda. Its rounds are fixed.
experiment_name: li_study
runs: 100
