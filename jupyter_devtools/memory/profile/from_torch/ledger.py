"""Keep an account of torch's storages for each device, with their roles and names.

Nothing here refers to a tensor, even weakly: `swap_tensors` refuses a tensor that has a weak reference.
"""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, UntypedStorage
from torch.nn import Parameter
from torch.optim import Optimizer

from jupyter_devtools.frameworks.torch import storages
from jupyter_devtools.frameworks.torch.dispatch_stack import backward_node
from jupyter_devtools.frameworks.torch.operator_info import tensors_in
from jupyter_devtools.frameworks.torch.reading import unobserved
from jupyter_devtools.frameworks.torch.storages import BASE, dense_parts, storage_key
from jupyter_devtools.memory.profile.account import DeviceAccount
from jupyter_devtools.memory.profile.allocation import BACKWARD, STEP, Allocation, ArrayForm, CallSite
from jupyter_devtools.memory.roles import GRADIENT, OPTIMIZER_STATE, OTHER, PARAMETER


class Moment(NamedTuple):
    """Where the run is."""

    site: CallSite
    phase: str
    # The role of what is allocated now, unless more is known about it.
    role: str


class StorageAllocator(Protocol):
    """The allocator behind the storages. It is told of allocations and frees in the order in which they happened."""

    def device_of(self, storage: UntypedStorage) -> str | None:
        """Name the account that a storage goes to, or return None if it does not count. Asked once for each."""

    def allocate(self, allocation: Allocation) -> int:
        """Return the bytes that an allocation takes, which may be more than it asked for."""

    def free(self, allocation: Allocation) -> None: ...


class _Watch(weakref.ref[UntypedStorage]):
    """A weak reference to a storage that still knows, once the storage is gone, what that was."""

    __slots__ = ("allocation", "key")
    key: int
    # None for a storage that does not count.
    allocation: Allocation | None


class StorageLedger:
    """Counts the storages that it is shown, until they are freed.

    Changes add up to a step, which `take_step` puts on the timeline. Hold `lock` around the calls that make up a
    step, and call the methods that take tensors inside `unobserved`.

    Args:
        allocator: Says which storages count, and what they take.
        read_moment: Tells where the run is. That walks the stack, so it is called only if something is allocated.
    """

    def __init__(self, allocator: StorageAllocator, read_moment: Callable[[], Moment]) -> None:
        self._allocator = allocator
        self._read_moment = read_moment
        self.accounts: dict[str, DeviceAccount] = {}
        # Each GPU's backward pass has a thread of its own.
        self.lock = threading.RLock()
        # False while what existed before the run is being counted.
        self.has_started = False
        # Where the run is, or None if that has yet to be read.
        self.moment: Moment | None = None
        self._watches: dict[int, _Watch] = {}
        # A storage may die on any thread and between any two lines of this file, so its death only queues up.
        self._dead: deque[_Watch] = deque()
        # An ordered set of what the backward pass has made and not yet freed.
        self._from_backward: dict[Allocation, None] = {}
        # The accounts that have gained something in this step, and what lasts only for this step.
        self._changed: dict[DeviceAccount, None] = {}
        self._brief: list[Allocation] = []

    def account(self, device: str) -> DeviceAccount:
        """Return a device's account, which is opened if there is none."""
        account = self.accounts.get(device)
        if account is None:
            account = self.accounts[device] = DeviceAccount(device)
            if self.has_started:
                # Step 0 is the state before the run, when the device was empty.
                account.take_step()
        return account

    def allocation_of(self, tensor: Tensor) -> Allocation | None:
        """Return the record of a tensor's storage, if it counts and has been seen."""
        with unobserved():
            for _, storage in dense_parts(tensor):
                watch = self._watches.get(storage_key(storage))
                if watch is not None:
                    return watch.allocation
        return None

    def count(
        self, tensor: Tensor, role: str | None = None, role_if_new: str | None = None
    ) -> Allocation | None:
        """Count a tensor's storages if they are new or have another size, and return the record of the last.

        `role` replaces the role that they had. Without either role, a new storage gets that of the moment.
        """
        allocation = None
        for part, storage in dense_parts(tensor):
            watch = self._watches.get(storage_key(storage))
            if watch is None or watch() is None:
                watch = self._watch(part, storage, role or role_if_new)
            elif watch.allocation is not None and watch.allocation.data_bytes != storage.nbytes():
                watch.allocation = self._replace(watch.allocation, storage.nbytes(), _form_of(part))
            allocation = watch.allocation
            if role and allocation is not None:
                allocation.role = role
        return allocation

    def count_gradient(self, gradient: Tensor, leaf: Tensor) -> None:
        allocation = self.count(gradient, GRADIENT)
        # A larger storage holds the gradients of several weights, as a bucket of DDP's does.
        if allocation is not None and allocation.data_bytes <= leaf.numel() * gradient.element_size():
            allocation.parameter = self.allocation_of(leaf)

    def count_optimizer_state(self, optimizer: Optimizer) -> None:
        for parameter, key, tensor in storages.state_of(optimizer):
            allocation = self.count(tensor, OPTIMIZER_STATE)
            if allocation is not None and isinstance(parameter, Tensor):
                allocation.parameter = self.count(parameter, PARAMETER)
                allocation.state_key = str(key)

    def count_results(self, result: object) -> None:
        """Count the tensors that an operator has returned, after what it has freed."""
        self.count_frees()
        # Most operators return one plain tensor.
        results = [result] if type(result) is Tensor else tensors_in(result)
        node = backward_node()
        if type(node) is storages.AccumulateGrad:
            for tensor in results:
                self.count_gradient(tensor, node.variable)
        else:
            for tensor in results:
                self.count(tensor)
        for account in self._changed:
            moment = self._now()
            # The backward pass and the optimizer have loops of their own, over nodes and parameters.
            if moment.phase not in (BACKWARD, STEP):
                account.note_site_pass(moment.site)

    def count_moved(self, tensors: Iterable[Tensor]) -> None:
        """Count tensors, with their gradients, that may have been seen before in a place that does not count."""
        for tensor in tensors:
            if tensor.layout is torch.strided and self.allocation_of(tensor) is None:
                self._watches.pop(storage_key(tensor.untyped_storage()), None)
            self.count(tensor, PARAMETER if isinstance(tensor, Parameter) else None)
            if tensor.grad is not None:
                self.count_gradient(tensor.grad, tensor)

    def count_resize(self, storage: UntypedStorage, nbytes: int) -> None:
        """Count, as a step of its own, that a storage was given another size without an operator."""
        self.count_frees()
        watch = self._watches.get(storage_key(storage))
        if watch is not None and watch.allocation is not None and watch.allocation.data_bytes != nbytes:
            watch.allocation = self._replace(watch.allocation, nbytes, watch.allocation.form)
            self.take_step()

    def count_frees(self) -> None:
        """Release the storages that have died since the last call."""
        while self._dead:
            watch = self._dead.popleft()
            # A new storage may have the same key by now.
            if self._watches.get(watch.key) is watch:
                del self._watches[watch.key]
            if watch.allocation is not None:
                self.release(watch.allocation)

    def add(
        self, device: str, nbytes: int, label: str, *, is_brief: bool = False, is_optional: bool = False
    ) -> Allocation:
        """Count memory that no operator returns. It stays until `release`, or if it is brief, for one step."""
        allocation = Allocation(
            device, nbytes, nbytes, self._now().site, label=label, is_optional=is_optional
        )
        self._enter(allocation)
        if is_brief:
            self._brief.append(allocation)
        return allocation

    def release(self, allocation: Allocation) -> None:
        self.accounts[allocation.device].remove(allocation)
        self._from_backward.pop(allocation, None)
        self._allocator.free(allocation)

    def name(self, tensor: Tensor, path: str, module: str | None) -> None:
        """Give a tensor's storage the user's name for it, unless it has one."""
        allocation = self.allocation_of(tensor)
        if allocation is not None and allocation.path is None:
            allocation.path = path
            allocation.module = module

    def end_backward(self) -> None:
        """Take what outlasts a backward pass for gradients, as the results of `torch.autograd.grad` are."""
        for allocation in self._from_backward:
            allocation.role = GRADIENT
        self._from_backward.clear()

    def take_step(self) -> None:
        """Put the sum of each account that has gained on its timeline, and release what is brief."""
        for account in self._changed:
            moment = self._now()
            account.take_step(moment.phase, moment.site)
        self._changed.clear()
        while self._brief:
            self.release(self._brief.pop())

    def take_step_on_all_devices(self) -> None:
        self._changed = dict.fromkeys(self.accounts.values())
        self.take_step()

    def stop_watching(self) -> None:
        """Take no note of later frees. The accounts stay as they are."""
        self._watches.clear()

    def _now(self) -> Moment:
        if self.moment is None:
            self.moment = self._read_moment()
        return self.moment

    def _watch(self, tensor: Tensor, storage: UntypedStorage, role: str | None) -> _Watch:
        """Start to watch a storage that has not been seen, and count it if the allocator says so."""
        watch = _Watch(storage, self._dead.append)
        watch.key = storage_key(storage)
        watch.allocation = None
        nbytes = storage.nbytes()
        # While torch traces a function, a size may be symbolic.
        device = self._allocator.device_of(storage) if type(nbytes) is int else None
        if device is not None:
            site, phase, usual_role = self._now()
            watch.allocation = Allocation(device, nbytes, nbytes, site, role or usual_role, _form_of(tensor))
            self._enter(watch.allocation)
            # With gradients on, or inside a module, the backward pass is computing a checkpointed block again.
            if phase == BACKWARD and not torch.is_grad_enabled() and site.module is None:
                self._from_backward[watch.allocation] = None
        self._watches[watch.key] = watch
        return watch

    def _replace(self, old: Allocation, nbytes: int, form: ArrayForm | None) -> Allocation:
        """Count the new memory of a storage that was resized, and return its record."""
        moment = self._now()
        new = Allocation(
            old.device, nbytes, nbytes, moment.site, old.role, form, path=old.path, module=old.module
        )
        # An empty tensor that an operator resizes, as it does its `out=`, is that operator's result.
        if not old.data_bytes and old.role == OTHER:
            new.role = moment.role
        self._enter(new)
        # Both exist while the data is copied.
        self._brief.append(old)
        return new

    def _enter(self, allocation: Allocation) -> None:
        account = self.account(allocation.device)
        allocation.nbytes = self._allocator.allocate(allocation)
        account.add(allocation)
        self._changed[account] = None


def _form_of(tensor: Tensor) -> ArrayForm | None:
    try:
        # Through the base class, so that no property of a subclass runs.
        return ArrayForm(BASE.dtype.__get__(tensor), BASE.size(tensor), BASE.stride(tensor))
    except RuntimeError:  # A nested tensor has no sizes.
        return None
