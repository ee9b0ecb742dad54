"""Installs etcd and the Kubernetes servers from conda-forge into the folder given."""

import asyncio
import sys
import tempfile
from pathlib import Path

import rattler

PACKAGES = ["kubernetes-server 1.34.*", "etcd >=3.4,<4"]


async def install(prefix: Path) -> None:
    # Downloads go beside the prefix, so that installing links files instead of copying them.
    prefix.mkdir(parents=True)
    with tempfile.TemporaryDirectory(dir=prefix) as downloads:
        records = await rattler.solve(
            ["conda-forge"],
            PACKAGES,
            gateway=rattler.Gateway(cache_dir=Path(downloads, "index")),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        packages = Path(downloads, "packages")
        await rattler.install(records, prefix, cache_dir=packages, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1])))
