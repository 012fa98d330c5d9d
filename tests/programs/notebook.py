"""Runs cells in a real IPython kernel, as a notebook does, and checks what each one shows."""

import re

from jupyter_client.manager import KernelManager

manager = KernelManager(transport="ipc", ip="kernel")
manager.start_kernel()
client = manager.client()
client.start_channels()
client.wait_for_ready()


def cell(code, interrupt_at=None):
    shown = {"stdout": "", "stderr": "", "error": ""}

    def show(message):
        content = message["content"]
        if message["msg_type"] == "stream":
            shown[content["name"]] += content["text"]
            if interrupt_at and interrupt_at in content["text"]:
                manager.interrupt_kernel()
        elif message["msg_type"] == "error":
            shown["error"] = f"{content['ename']}: {content['evalue']}"

    client.execute_interactive(code, output_hook=show, stop_on_error=False)
    print(code, shown, flush=True)
    return shown


try:
    cell("import dlaunch, os, sys, time\ndef helper(number):\n    return 6 // number")
    cell(
        "def work(first):\n    print('grüße ' + os.getenv('RANK'))\n    return helper(first + int(os.environ['RANK']))"
    )
    shown = cell("print(dlaunch.run(work, 1, nnodes=2, launcher='local'))")
    assert sorted(shown["stdout"].splitlines()) == ["[6, 3]", "grüße 0", "grüße 1"]

    shown = cell("dlaunch.run(work, 0)")
    assert re.match(r"JobFailed: rank 0 on .*    return 6 // number\n.*ZeroDivisionError", shown["error"], re.S)
    assert "dlaunch: rank 0 on" in shown["stderr"]

    cell("other = dlaunch.start(['sleep', 600])")
    shown = cell("dlaunch.run(lambda: (print(f'ready {os.getpid()}'), time.sleep(600)))", interrupt_at="ready")
    assert shown["error"].startswith("KeyboardInterrupt")
    rank = shown["stdout"].split()[1]
    assert cell(f"print(os.path.exists('/proc/{rank}'), other.exit_code)")["stdout"] == "False None\n"
finally:
    client.stop_channels()
    manager.shutdown_kernel(now=True)
