"""Reads a kubeconfig through the kubernetes package, the only use that nodetide makes of it."""

import os
import re
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from kubernetes.client import Configuration
from kubernetes.config import ConfigException
from kubernetes.config.kube_config import ConfigNode, KubeConfigLoader, KubeConfigMerger

from nodetide.cluster.client.credentials import Credentials, present_certificate, tls_context
from nodetide.cluster.client.exec_plugin import ExecPlugin
from nodetide.model.errors import BadInput
from nodetide.settings.inputs import KUBECONFIG, read_file
from nodetide.settings.yaml_files import load_documents

_DEFAULT_PATH = "~/.kube/config"
_REREAD_SECONDS = 60.0

# The package has no type annotations.
_Node: Any = ConfigNode
_Loader: Any = KubeConfigLoader
_LISTS = ("clusters", "contexts", "users")


class _Merger(KubeConfigMerger):
    """Reads each file within the limits, which the package's own method cannot do."""

    def load_config(self: Any, path: str) -> None:
        name = "it" if self.paths == [path] else path
        config = next(iter(load_documents(read_file(path, KUBECONFIG), name, KUBECONFIG)), None)
        if config is None:
            raise BadInput(f"{path} file is empty")
        if self.config_merged is None:
            self.config_merged = _Node(path, config | {key: [] for key in _LISTS}, path)
        for key in _LISTS:
            self._merge(key, config.get(key) or [], path)
        self.config_files[path] = config


class Access(NamedTuple):
    server: str
    tls: ssl.SSLContext
    credentials: Credentials
    tls_server_name: str | None = None
    proxy: str | None = None
    ca_pem: str = ""
    context: str = ""


def load(path: str | None, server_override: str | None, context: str) -> Access:
    named = path or os.environ.get("KUBECONFIG")
    paths = named or _DEFAULT_PATH
    with _explained(paths):
        merger = _Merger(paths)  # type: ignore[no-untyped-call]
        if merger.config is not None:
            return _access(paths, merger, server_override, _context_name(merger, context))
    if server_override and not (named or context):
        return Access(server_override, tls_context(""), Credentials())
    raise BadInput(f"there is no kubeconfig at {paths}; name one with --kubeconfig or KUBECONFIG")


def _context_name(merger: Any, chosen: str) -> str:
    # For kubectl the first file to name a context wins; for the package, the last.
    names = (each.get("current-context") for each in merger.config_files.values())
    name: str = chosen or next(filter(None, names), "")
    known = sorted(str(each["name"]) for each in merger.config.safe_get("contexts") or ())
    if name not in known:
        lack = f"no context named {name!r}" if name else "no current-context"
        choice = f"; give --context one of {', '.join(known)}" if known else ""
        raise BadInput(f"it has {lack}{choice}")
    return name


def _access(paths: str, merger: Any, server_override: str | None, name: str) -> Access:
    context = _entry(merger, "context", name).value
    cluster = _entry(merger, "cluster", context.get("cluster")).value
    cluster["server"] = server_override or cluster.get("server")
    if not cluster["server"]:
        raise BadInput(f"cluster {context['cluster']!r} has no server")
    if "://" not in cluster["server"]:
        cluster["server"] = f"https://{cluster['server']}"
    user = _entry(merger, "user", context["user"]) if context.get("user") else None
    # The package would run a plugin without a timeout, and continue anonymously if it failed.
    plugin = user.value.pop("exec", None) if user is not None else None

    loader = _Loader(merger.config, active_context=name, config_base_path=None)
    settings = _settings(loader)
    ca_file = settings.ssl_ca_cert
    ca_pem = read_file(ca_file, KUBECONFIG).decode("latin-1") if ca_file else ""
    tls = tls_context(ca_pem, verify=settings.verify_ssl)
    if settings.cert_file:
        present_certificate(tls, settings.cert_file, settings.key_file)
    credentials: Credentials = _Stored(paths, loader)
    if user is not None and plugin and not settings.api_key:
        credentials = ExecPlugin(plugin, Path(user.path).absolute().parent, cluster, ca_pem, tls)
    server_name, proxy = cluster.get("tls-server-name"), cluster.get("proxy-url")
    return Access(settings.host, tls, credentials, server_name, proxy, ca_pem, name)


def _entry(merger: Any, kind: str, name: str | None) -> Any:
    entry = merger.config[f"{kind}s"].get_with_name(name, safe=True)
    if entry is None or entry.safe_get(kind) is None:
        raise BadInput(f"it has no {kind} named {name!r}")
    return entry[kind]


def _settings(loader: Any) -> Any:
    settings = Configuration()
    loader.load_and_set(settings)
    return settings


class _Stored(Credentials):
    """A token or password in the kubeconfig, or in a token file, which may be rotated."""

    def __init__(self, paths: str, loader: Any) -> None:
        self._paths = paths
        self._loader = loader
        self._header = ""
        self._good_until = 0.0

    def authorization(self, timeout: float) -> str:
        if time.time() >= self._good_until:
            with _explained(self._paths):
                self._header = next(iter(_settings(self._loader).api_key.values()), "").strip()
            self._good_until = time.time() + _REREAD_SECONDS
        return self._header

    def forget(self) -> None:
        self._good_until = 0.0


@contextmanager
def _explained(paths: str) -> Iterator[None]:
    """Turns the block's errors into BadInput, without quoting the file, which holds secrets."""
    try:
        yield
    except BadInput as error:
        cause = str(error)
    except OSError as error:
        cause = f"cannot read {error.filename}: {error.strerror}"
    except ConfigException as error:
        cause = re.sub(r"^Invalid kube-config( file)?\. |/\{.*", "", str(error), flags=re.DOTALL)
    except ValueError:
        cause = "it holds text or base64 data that cannot be decoded"
    except (AttributeError, KeyError, TypeError):
        cause = "it is not laid out as a kubeconfig, with named clusters, contexts and users"
    else:
        return
    raise BadInput(f"kubeconfig {paths}: {cause}") from None
