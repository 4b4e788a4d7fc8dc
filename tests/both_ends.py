"""How pytest-xdist's workers share the files of the suite."""

from xdist.scheduler import LoadFileScheduling


class FromBothEnds(LoadFileScheduling):
    """Half of the workers take files from the front, and the others from the back.

    The solver core's tests are at the front and the service's at the back. Workers that went through them
    side by side would each compile the same kernels at the same time, and each start the same servers.
    """

    def _assign_work_unit(self, node):
        if self.nodes.index(node) % 2:
            self.workqueue.move_to_end(next(reversed(self.workqueue)), last=False)
        super()._assign_work_unit(node)
