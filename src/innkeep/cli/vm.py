import asyncio
import shutil
from pathlib import Path

from cyclopts import App

from innkeep.cli.options import DataFolder
from innkeep.cli.output import say
from innkeep.errors import Invalid
from innkeep.settings import DEFAULT_DATA

app = App(name="vm", help="Set up virtual machines for sessions.")


@app.command
def prepare(*, kernel: Path | None = None, modules: Path | None = None, data: DataFolder = DEFAULT_DATA) -> None:
    """Build what virtual machines boot, and try it. Nothing is installed on this host.

    Parameters
    ----------
    kernel
        A kernel image or a Debian package of one. By default, the distribution's package is downloaded.
    modules
        The folder of a kernel image's modules. By default, its own under /lib/modules.
    """
    from innkeep.sandbox.namespaces import enter_namespaces

    enter_namespaces()  # before any thread starts
    from innkeep.sandbox.interface import SandboxError
    from innkeep.sandbox.vm import boot_files
    from innkeep.sandbox.vm.backend import VmBackend

    async def try_out(files: boot_files.BootFiles) -> str:
        backend = VmBackend(data)
        try:
            if (finding := await backend.examine(files)).level != "ok":
                await backend.probe(files)
            return finding.detail
        except SandboxError as error:
            shutil.rmtree(files.folder)
            raise SandboxError(f"{error}. The kernel needs virtio-mmio, virtio-console and 9p over virtio.") from None
        finally:
            await backend.close()

    try:
        boot_files.find_qemu()
        files = boot_files.build(data, kernel, modules)
        outcome = asyncio.run(try_out(files))
    except SandboxError as error:
        raise Invalid(str(error)) from None
    files.adopt()
    say(f"Ready: {outcome}")
