"""What would a bolder policy have earned in ICU-Sepsis? Estimated from a simulated log, beside the exact answer."""

import torchmc as mc

sepsis = mc.envs.icu_sepsis(admissible_only=True)
clinicians = mc.exact.evaluate(sepsis, "clinicians").policy
optimal = mc.exact.solve(sepsis).policy
log = mc.rollout(sepsis, clinicians, episodes=20_000, seed=0)

targets = {f"{share:.0%} optimal": (1 - share) * clinicians + share * optimal for share in (0.1, 0.3, 1.0)}
for name, found in mc.rank(log, targets, gamma=1).items():
    exact = mc.exact.evaluate(sepsis, targets[name]).value
    print(f"{name}: {found.value:.3f} ({found.low:.3f} to {found.high:.3f}), ESS {found.ess:.0f}; exact {exact:.3f}")
    assert found.low <= exact <= found.high
