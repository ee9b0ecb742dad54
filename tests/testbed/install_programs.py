"""Installs packages from conda-forge. Usage: install_programs.py FOLDER PACKAGE..."""

import asyncio
import sys
import tempfile
from pathlib import Path

import rattler


async def install(prefix: Path, wanted: list[str]) -> None:
    # Downloads go beside the prefix, so that installing links files instead of copying them.
    prefix.mkdir(parents=True)
    with tempfile.TemporaryDirectory(dir=prefix) as downloads:
        records = await rattler.solve(
            ["conda-forge"],
            wanted,
            gateway=rattler.Gateway(cache_dir=Path(downloads, "index")),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        packages = Path(downloads, "packages")
        await rattler.install(records, prefix, cache_dir=packages, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]), sys.argv[2:]))
