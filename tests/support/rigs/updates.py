"""Kinds of update that every device must get right, and two stand-ins for a GPU."""

import torch
from parts import Rig
from pronk.learner.data.batch import Delivery
from pronk.learner.device.graph import disagreement
from pronk.learner.device.precision import gpu_settings
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

PONG = "PongNoFrameskip-v4"
_SAC = dict(algo="sac", critic="separate", hidden=(16,), minibatch_steps=16, samples_per_step=0.5)
_SHORT = dict(unroll_steps=8, minibatch_steps=16, epochs=2)


def _cut(steps):
    return dict(wrappers=f"TimeLimit(max_episode_steps={steps})")


GRAPHED = {
    "pong-muon-replay": (
        PONG,
        dict(preset="atari-fast", replay=2, epochs=1, rows=2, unroll_steps=8),
    ),
    "pong-adam-lagged": (
        PONG,
        dict(preset="atari-large", max_lag=8, epochs=1, rows=2, unroll_steps=4),
    ),
    "a2c-time-limits": ("awkward_envs:ThreeRooms", dict(algo="a2c")),
    "a2c-muon-replay": (
        "awkward_envs:ImageAndVector",
        dict(algo="a2c", optimiser="muon", replay=1),
    ),
    "masks": ("awkward_envs:MaskInInfo", dict(minibatch_steps=32)),
    "continuous-replay": ("Pendulum-v1", dict(wrappers="TimeLimit(max_episode_steps=7)", replay=1)),
    "hybrid": ("awkward_envs:HybridAction", dict(schedule="kl")),
    "continuous-recipe": ("Pendulum-v1", dict(preset="continuous", hidden=(16,), epochs=2)),
    "lstm": ("awkward_envs:MaskedMemory", _SHORT | dict(lstm=True)),
    "lstm-time-limits": ("Pendulum-v1", _SHORT | _cut(3) | dict(lstm=True, replay=1)),
    "gru-time-limits": ("Pendulum-v1", _SHORT | _cut(7) | dict(memory="gru", critic="separate")),
    "transformer-time-limits": ("Pendulum-v1", _SHORT | _cut(13) | dict(memory="transformer")),
    "structures": (
        "shaped_envs:Sampled",
        _SHORT | dict(network="structured", hidden=(16,), max_entities=4, attention=True),
    ),
    "sac-time-limits": (
        "Pendulum-v1",
        _SAC | dict(distribution="squashed", wrappers="TimeLimit(max_episode_steps=7)"),
    ),
    "sac-masks": ("awkward_envs:MaskInInfo", _SAC),
    "sac-pong": (
        PONG,
        _SAC | dict(preset="atari", critic="auto", rows=2, unroll_steps=8, samples_per_step=1),
    ),
}
UNGRAPHED = {"own-rnn": ("awkward_envs:Plain", dict(network="own_networks:Recurrent"))}


def rig_for(name, **more):
    env, settings = (GRAPHED | UNGRAPHED)[name]
    return Rig(env, **settings | more)


def share_of_a_batch(name, rows):
    """A rig whose batches have 16 unrolls, and what gives `rows` of them, as one policy gets."""
    rig = rig_for(name, rows=16, unroll_steps=4, minibatch_steps=32)
    return rig, (Delivery(rig.unroll(), 0).split(count)[0].data for count in rows)


def state_of(trainer):
    tensors = [*trainer.model.state_dict().values(), *trainer.state.values()]
    return [tensor.detach().to("cpu", copy=True) for tensor in tensors]


def distance_from_the_cpu(name, device):
    """The worst tensor's disagreement after three updates in float32."""
    rig = rig_for(name, precision="float32")
    (here, on_cpu), (there, on_device) = rig.apart("cpu"), rig.apart(device)
    before = state_of(on_cpu)
    with gpu_settings(rig.settings):
        for version in range(3):
            data = rig.unroll()
            here(data, version), there(data, version).tolist()
    return disagreement(before, state_of(on_cpu), state_of(on_device))


class Recording(TorchDispatchMode):
    """Does as a CUDA graph does: keeps each operation with the very tensors and numbers it had."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        assert all(x is None or isinstance(x, torch.Tensor) for x in tree_leaves(result)), (
            f"{func} reads a tensor's content, which a graph would freeze"
        )
        self.calls.append((func, args, kwargs or {}, result, torch.is_grad_enabled()))
        return result

    @torch.no_grad()
    def replay(self):
        for func, args, kwargs, result, training in self.calls:
            # A CPU's LSTM keeps what its gradient needs only while gradients are enabled.
            with torch.set_grad_enabled(training), torch._C._AutoDispatchBelowAutograd():
                fresh = func(*args, **kwargs)
            for old, new in zip(tree_leaves(result), tree_leaves(fresh), strict=True):
                if old is not None and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


def capture_by_recording(function):
    with Recording() as recording:
        output = function()
    return lambda: recording.replay() or output


class OneDevice(TorchDispatchMode):
    """Fails, as CUDA does, on an operation that mixes devices. Keeps the convolutions' shapes."""

    def __init__(self):
        super().__init__()
        self.convolved = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        if func is not torch.ops.aten.copy_.default:
            assert len({x.device for x in tensors}) <= 1, f"{func} mixes devices"
        if func is torch.ops.aten.convolution.default:
            self.convolved.add(args[0].shape)
        if func.overloadpacket is torch.ops.aten._fused_adam_:
            return None  # It has no meta kernel, and works in place.
        return func(*args, **kwargs or {})
