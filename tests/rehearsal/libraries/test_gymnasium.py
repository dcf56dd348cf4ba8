"""An episode lasts as long as a trained policy may keep it going, and few of its steps run."""

import pytest

from tests.rehearsal.loops.test_against_every_iteration import EVERY_ITERATION

pytest.importorskip("gymnasium")
pytestmark = [pytest.mark.torch, pytest.mark.models]
SET_UP = """
import collections, random, gymnasium
env = gymnasium.make("CartPole-v1", max_episode_steps={steps})
policy = nn.Linear(4096, 2).cuda()
optimizer = torch.optim.Adam(policy.parameters())

def seen(observation):
    return torch.tensor(observation).cuda().repeat(1024)
"""
POLICY_GRADIENT = """
for episode in range({episodes}):
    (observation, _), scores, done = env.reset(), [], False
    while not done:
        choice = torch.distributions.Categorical(logits=policy(seen(observation)))
        action = choice.sample()
        scores.append(choice.log_prob(action))
        observation, _, terminated, truncated, _ = env.step(action.item())
        done = terminated or truncated
    torch.stack(scores).sum().backward()
    optimizer.step()
print(len(scores))
"""
REPLAY = """
memory = collections.deque(maxlen=7 * {steps})
for episode in range({episodes}):
    observation, _ = env.reset()
    while True:
        state = seen(observation)
        action = policy(state).argmax().item() if random.random() > 0.3 else env.action_space.sample()
        observation, reward, terminated, truncated, _ = env.step(action)
        memory.append((state, reward))
        if len(memory) >= 4:
            policy(torch.stack([state for state, _ in random.sample(memory, 4)])).mean().backward()
            optimizer.step()
        if terminated or truncated:
            break
print(len(memory))
"""


@pytest.mark.parametrize("loop", [POLICY_GRADIENT, REPLAY], ids=["policy gradient", "replay"])
def test_skipping_gives_the_figures_of_every_step(notebook, loop):
    cell = (SET_UP + loop).format(steps=80, episodes=12)
    short = notebook.rehearse(cell)
    whole = notebook.rehearse(f"{EVERY_ITERATION}\n{cell}")
    assert short.peak_bytes == pytest.approx(whole.peak_bytes, rel=0.002)
    assert short.total_seconds == pytest.approx(whole.total_seconds, rel=0.1)
    assert short.printed == whole.printed


@pytest.mark.parametrize(
    ("loop", "printed"), [(POLICY_GRADIENT, "500\n"), (REPLAY, "3500\n")], ids=["policy gradient", "replay"]
)
def test_a_long_training_gets_a_firm_verdict_for_whole_episodes(notebook, loop, printed):
    report = notebook.rehearse((SET_UP + loop).format(steps=500, episodes=5000))
    assert (report.fits, report.printed) == (True, printed)
    assert sum(loop.iterations_run for loop in report.loops) < 150
    assert "Each episode is taken to last until its limit of steps." in repr(report)


def test_what_fits_only_with_short_episodes_is_not_sure(notebook):
    cell = (SET_UP + POLICY_GRADIENT).format(steps=20_000, episodes=3)
    report = notebook.rehearse(cell, "--on t4 --capacity 100MiB")
    assert report.fits is None
