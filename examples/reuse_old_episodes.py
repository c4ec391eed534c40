"""Alternate playing and learning from every episode so far. Each step keeps the probability it was played with."""

import torchmc as mc

robot = mc.envs.grid()
behavior, batches = mc.policies.uniform(robot), []
for batch in range(6):
    batches.append(mc.rollout(robot, behavior, episodes=500, seed=batch))
    q = mc.control(mc.Episodes.concat(batches), gamma=robot.gamma, hold_out=0).q[0]
    behavior = mc.policies.epsilon_greedy(q, 0.2)
    value = mc.exact.evaluate(robot, mc.policies.greedy(q)).value
    print(f"{500 * len(batches):,} episodes: the greedy policy is worth {value:.3f}")

optimum = mc.exact.solve(robot).value
print(f"The optimum is {optimum:.3f}")
assert value > optimum - 0.2
