"""configs/kubernetes.yaml on a real API server and Job controller. Test hosts stand in for the kubelet's pods."""

import json
import re
import secrets

import pytest

from support.peers import assert_all_reduced, provided
from support.processes import ROOT, await_condition

pytestmark = pytest.mark.full

API_SERVER = """
--etcd-servers http://127.0.0.1:2379 --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --cert-dir certificates
--endpoint-reconciler-type none --service-cluster-ip-range 10.96.0.0/24 --token-auth-file tokens.csv
--service-account-issuer https://localhost --service-account-key-file key --service-account-signing-key-file key
"""
CONTROLLERS = "--kubeconfig kubeconfig --controllers job,serviceaccount --leader-elect=false --secure-port 0"


@pytest.fixture
def kubectl(run, fresh):
    """Starts a control plane on the loopback of login."""
    programs, token = provided("DLAUNCH_TEST_KUBERNETES") / "bin", secrets.token_hex()

    def start(program, *arguments):
        return run.spawn(*fresh.on("login"), programs / program, *arguments)

    def ask(*arguments, code=0):
        return start("kubectl", "--kubeconfig", "kubeconfig", *arguments).finish(code)

    def await_object(server, *name):
        await_condition(lambda: not server.running() or ask("get", *name, code=None).code == 0, name)
        assert server.running(), server

    run.spawn("openssl", "genrsa", "-out", "key", 2048).finish()
    run.script("tokens.csv", f"{token},admin,1,system:masters\n", 0o600)
    cluster = {"server": "https://127.0.0.1:6443", "certificate-authority": "certificates/apiserver.crt"}
    settings = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    run.script("kubeconfig", json.dumps(settings), 0o600)
    start("etcd", "--data-dir", "etcd").wait_for("ready to serve client requests")
    await_object(start("kube-apiserver", *API_SERVER.split()), "namespace", "default")
    await_object(start("kube-controller-manager", *CONTROLLERS.split()), "serviceaccount", "default")
    return ask


def variables_of(pod):
    """What a kubelet would give the container."""

    def value(variable):
        if "value" in variable:
            return variable["value"]
        kind, name = re.fullmatch(r"metadata\.(\w+)\['(.*)'\]", variable["valueFrom"]["fieldRef"]["fieldPath"]).groups()
        return pod["metadata"][kind][name]

    return {variable["name"]: value(variable) for variable in pod["spec"]["containers"][0]["env"]}


def test_the_example_is_accepted_and_its_pods_make_one_job(run, fresh, kubectl, project):
    assert kubectl("apply", "--validate=strict", "--filename", ROOT / "configs/kubernetes.yaml").err == ""
    service = json.loads(kubectl("get", "service", "train", "--output", "json").out)
    selector = ",".join(f"{name}={value}" for name, value in service["spec"]["selector"].items())

    def selected_pods():
        found = json.loads(kubectl("get", "pods", "--selector", selector, "--output", "json").out)["items"]
        return len(found) == 2 and found

    pods = dict(enumerate(await_condition(selected_pods, "two pods"), 1))
    # A headless Service names the pods that it selects and that have its name for their subdomain.
    assert service["spec"]["clusterIP"] == "None"
    assert {pod["spec"]["subdomain"] for pod in pods.values()} == {service["metadata"]["name"]}
    names = "".join("10.77.0.{0} {hostname}.{subdomain}\n".format(node, **pod["spec"]) for node, pod in pods.items())

    project(fresh)
    containers = []
    for node, pod in pods.items():
        host, spec = f"node0{node}", pod["spec"]
        fresh.write_hosts(host, names + f"10.77.0.{node} {spec['hostname']}\n")
        named = ["sh", "-c", 'hostname "$0" && exec "$@"', spec["hostname"]]
        containers.append(run.spawn(*fresh.on(host), *named, *spec["containers"][0]["command"], env=variables_of(pod)))
    assert_all_reduced(2, *(container.finish() for container in containers))
