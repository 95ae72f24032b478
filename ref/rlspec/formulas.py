"""The equations of TD3 (arXiv:1802.09477) and TD3+BC (arXiv:2106.06860), as pure functions."""

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss


def smoothed_action(action: Tensor, noise: Tensor, noise_clip: float, max_action: float) -> Tensor:
    """a' = clamp(π_target(s') + clamp(noise))"""
    if action.shape != noise.shape:
        raise ValueError(
            f"key 'act' has shape {tuple(noise.shape)}, but the policy gives {tuple(action.shape)}"
        )
    return (action + noise.clamp(-noise_clip, noise_clip)).clamp(-max_action, max_action)


def td_target(rew_sum: Tensor, discount: Tensor, q1: Tensor, q2: Tensor) -> Tensor:
    """y = Σ γ^i · r_i + γ^k · (not terminated) · min(Q1_target, Q2_target)(s', a')"""
    return rew_sum + discount * torch.minimum(q1, q2)


def critic_loss(q: Tensor, target: Tensor, weight: Tensor | None) -> Tensor:
    """mean w · (Q(s, a) − y)², where w is 1 unless the sample was drawn by priority"""
    return mse_loss(q, target) if weight is None else (weight * (q - target) ** 2).mean()


def td_priority(q1: Tensor, q2: Tensor, target: Tensor) -> Tensor:
    """p = (|Q1(s, a) − y| + |Q2(s, a) − y|) / 2"""
    return ((q1 - target).abs() + (q2 - target).abs()).detach() / 2


def td3_actor_loss(q: Tensor) -> Tensor:
    """−mean Q1(s, π(s))"""
    return -q.mean()


def td3bc_actor_loss(q: Tensor, action: Tensor, data_action: Tensor, alpha: float) -> Tensor:
    """−λ · mean Q1(s, π(s)) + MSE(π(s), a), where λ = α / mean|Q1(s, π(s))| is held constant.

    The floor under the denominator is not the authors': their code gives NaN where Q is 0.
    """
    weight = alpha / q.detach().abs().mean().clamp(min=1e-8)
    return weight * td3_actor_loss(q) + mse_loss(action, data_action)


def q_values(critic: nn.Module, obs: Tensor, act: Tensor) -> Tensor:
    """Q(s, a) as a vector. A column would broadcast against the targets without an error."""
    q: Tensor = critic(obs, act)
    if q.shape not in ((len(obs),), (len(obs), 1)):
        raise ValueError(f"a critic must give shape (B,) or (B, 1), got {tuple(q.shape)}")
    return q.flatten()
