"""Builds the perfx command and the extension with cargo, and puts both into the wheel."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# With one command, cargo compiles the crates that the two share only once.
BUILD = "cargo build --release --locked --package perfx --package perfx-python"


class CargoHook(BuildHookInterface):
    def initialize(self, version, build_data):
        if shutil.which("cargo") is None:
            raise RuntimeError("building perfx needs Rust, and cargo is not on the PATH")
        build_data["pure_python"] = False
        if sysconfig.get_config_var("Py_GIL_DISABLED"):
            # A free-threaded Python cannot load an extension for the stable ABI.
            command, extension = self.build(PYO3_PYTHON=sys.executable)
            build_data["infer_tag"] = True
            name = "_native" + sysconfig.get_config_var("EXT_SUFFIX")
        else:
            command, extension = self.build(PYO3_NO_PYTHON="1")
            build_data["tag"] = "cp39-abi3-" + sysconfig.get_platform().replace("-", "_")
            name = "_native.abi3.so"
        build_data["shared_scripts"][command] = "perfx"
        if version == "editable":
            shutil.copy(extension, os.path.join(self.root, "perfx-python/python/perfx", name))
        else:
            build_data["force_include"][extension] = f"perfx/{name}"

    def build(self, **variables):
        """Returns the paths of the command and of the extension."""
        output = subprocess.check_output(
            [*BUILD.split(), "--message-format=json-render-diagnostics"],
            cwd=self.root,
            env={**os.environ, **variables},
        )
        built = [message for message in map(json.loads, output.splitlines()) if "target" in message]
        [command] = [one["executable"] for one in built if one.get("executable")]
        [extension] = [
            one["filenames"][0] for one in built if one["target"]["name"] == "perfx_python"
        ]
        return command, extension
