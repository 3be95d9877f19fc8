"""Prompt flow's Python client, over `Batches`."""

import atexit
import os
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from node_engine.api import load_flow, make_options
from node_engine.batch import results
from node_engine.batch.api import Batches, RunOptions
from node_engine.batch.request import Request, read_run_file
from node_engine.core.bridge import blocking
from node_engine.core.errors import FlowError, InputError
from node_engine.core.run import Run as FlowRun
from node_engine.core.values import Values
from node_engine.files import read_values
from node_engine.flows.dedicated import dedicated
from node_engine.store import default_url
from node_engine.store.batches import BatchInfo

if TYPE_CHECKING:
    import pandas

    from node_engine.models.connections import Connection

FAILED = "(Failed)"


class Run:
    """A batch: one that has run, or one to give to `runs.create_or_update`."""

    name: str | None
    display_name: str | None
    description: str | None
    tags: Values | None
    created_on: datetime | None = None
    status = "NotStarted"

    def __init__(self, flow: Any = None, *, data: Any = None, properties: Values | None = None, **options: Any) -> None:
        vars(self).update(dict.fromkeys(Request.__struct_fields__), **options, flow=flow, data=data)
        self.properties = properties or {}
        self._info: BatchInfo | None = None

    @classmethod
    def of(cls, info: BatchInfo) -> "Run":
        shown = results.describe_batch(info)
        fields = {name: shown.get(name) for name in ("name", "display_name", "description", "tags", "run", "variant")}
        run = cls(shown["properties"]["flow_path"], data=shown["data"], properties=shown["properties"], **fields)
        run.status, run.created_on, run._info = info.status, datetime.fromtimestamp(info.created), info
        vars(run)["column_mapping"] = info.request.get("column_mapping")
        return run

    @property
    def error(self) -> Values | None:
        return self._to_dict().get("error")

    def _to_dict(self) -> Values:
        return results.describe_batch(self._info) if self._info else {}

    def _repr_html_(self) -> str | None:
        return self._info._repr_html_() if self._info else None

    def __repr__(self) -> str:
        return f"Run(name={self.name!r}, status={self.status!r})"


def load_run(source: str | os.PathLike[str], params_override: Iterable[Values] | None = None) -> Run:
    """From a run.yml."""
    changes = {key: value for each in params_override or () for key, value in each.items()}
    return Run(**read_run_file(Path(source).absolute()) | changes)


def _wait_for_reader(server: "subprocess.Popen[bytes]") -> None:
    """A script that ends with `visualize` would take the pages away before they were read."""
    if sys.stdin and sys.stdin.isatty() and server.poll() is None:
        with suppress(KeyboardInterrupt):
            print("The batch's pages are being served. Ctrl-C ends that.", file=sys.stderr)
            server.wait()
    server.terminate()


def _name(run: "str | Run") -> str:
    return run if isinstance(run, str) else run.name or ""


class Runs:
    def __init__(self, store: str | None) -> None:
        self._store = store

    @property
    def _batches(self) -> Batches:
        return Batches(self._store)

    def create_or_update(self, run: Run, *, stream: bool = False) -> Run:
        fields = {name: getattr(run, name) for name in Request.__struct_fields__}
        info = self._batches.run(**fields)
        return self.stream(info.name) if stream and info.status == "Failed" else Run.of(info)

    def get(self, name: "str | Run") -> Run:
        return Run.of(self._batches.get(_name(name)))

    def update(
        self,
        name: "str | Run",
        display_name: str | None = None,
        description: str | None = None,
        tags: Values | None = None,
    ) -> Run:
        return Run.of(self._batches.update(_name(name), display_name=display_name, description=description, tags=tags))

    def archive(self, name: "str | Run") -> Run:
        return Run.of(self._batches.update(_name(name), archived=True))

    def restore(self, name: "str | Run") -> Run:
        return Run.of(self._batches.update(_name(name), archived=False))

    def delete(self, name: "str | Run") -> None:
        self._batches.delete(_name(name))

    def stream(self, name: "str | Run", raise_on_error: bool = True) -> Run:
        info = self._batches.follow(_name(name))
        if raise_on_error and info.status in ("Failed", "Canceled"):
            raise FlowError(f"The batch '{info.name}' did not complete. {info.error}")
        return Run.of(info)

    def get_details(self, name: "str | Run", max_results: int = 100, all_results: bool = False) -> "pandas.DataFrame":
        """A failed line has `(Failed)` for each output. `Batches.frame` gives its error instead."""
        if max_results < 1 and not all_results:
            raise InputError(f"max_results must be at least 1, not {max_results}.")
        records = [*self._batches.records(_name(name), None if all_results else max_results)]
        columns = [column for column in results.columns_of(records) if column != "error"]
        failed = {column: FAILED for column in columns if column.startswith("outputs.")}
        return results.frame_of([record | failed if "error" in record else record for record in records], columns)

    def get_metrics(self, name: "str | Run") -> Values:
        return self._batches.get(_name(name)).metrics

    def visualize(self, runs: "str | Run | Iterable[str | Run]") -> None:
        """Open these batches in the browser. The pages are served for as long as this process lives."""
        names = list(map(_name, [runs] if isinstance(runs, (str, Run)) else runs))
        self._batches.page(*names)  # an unknown name is refused here
        # In a process of its own, so that a notebook goes on. A store's URL may hold a password.
        command = [sys.executable, "-m", "node_engine", "run", "visualize", "--", *names]
        server = subprocess.Popen(command, env=os.environ | {"NODE_ENGINE_STORE": default_url(self._store)})
        atexit.register(_wait_for_reader, server)

    def list(self, max_results: int | None = 50, *, list_view_type: Any = "ActiveOnly") -> "list[Run]":
        archived = {"ActiveOnly": False, "ArchivedOnly": True}.get(getattr(list_view_type, "value", list_view_type))
        return [Run.of(info) for info in self._batches.list(max_results, archived=archived)]


class Connections:
    def __init__(self) -> None:
        from node_engine.models import stored

        self._stored = stored

    def create_or_update(self, connection: "Connection") -> "Connection":
        return self._stored.save_connection(connection)

    def get(self, name: str, *, with_secrets: bool = False, raise_error: bool = True) -> "Connection | None":
        """Its secrets are always there to be used, and never shown when it is printed."""
        return self._stored.get_connection(name) if raise_error else self._stored.find_connection(name)

    def delete(self, name: str) -> None:
        self._stored.delete_connection(name)

    def list(self, max_results: int | None = 50, all_results: bool = False) -> "list[Connection]":
        return self._stored.list_connections()[: None if all_results else max_results]


class Flows:
    def test(
        self,
        flow: Any,
        *,
        inputs: Values | str | os.PathLike[str] | None = None,
        init: Any = None,
        environment_variables: Values | None = None,
        variant: str | None = None,
        node: str | None = None,
    ) -> Any:
        """Run a flow once, here, in its own folder and environment. Returns what its function returned."""
        given, init = (read_values(Path(v)) if isinstance(v, (str, os.PathLike)) else v for v in (inputs, init))
        if choices := {name: value for name, value in (("variant", variant), ("node", node)) if value}:
            init = (init or {}) | choices
        with dedicated(flow, environment_variables) as reference:
            loaded = load_flow(reference, init=init)
            run = FlowRun(loaded, make_options({}, interactive=False, streaming=False))
            blocking(loaded.prepare())
            blocking(run.execute(given or loaded.sample()))
        if run.error:
            raise run.error
        return run.state if loaded.kind == "code" else loaded.result(run)

    def infer_signature(self, entry: Any) -> Values:
        from node_engine.flows.code.saving import infer_signature

        return infer_signature(entry)


class PFClient:
    """`store` is a URL; by default, the store of the command line."""

    def __init__(self, *, store: str | None = None, **_: Any) -> None:
        self.runs, self.connections, self.flows = Runs(store), Connections(), Flows()
        self.test, self.visualize = self.flows.test, self.runs.visualize

    def run(
        self,
        flow: Any = None,
        *,
        data: Any = None,
        stream: bool = False,
        properties: Values | None = None,
        **options: Unpack[RunOptions],
    ) -> Run:
        """Returns once the batch has ended. Failed lines do not raise: they are in the run's `error`."""
        Request.of(dict(options))  # which refuses an unknown option
        return self.runs.create_or_update(Run(flow, data=data, properties=properties, **options), stream=stream)

    def stream(self, run: str | Run, raise_on_error: bool = True) -> Run:
        return self.runs.stream(run, raise_on_error)

    def get_details(self, run: str | Run, max_results: int = 100, all_results: bool = False) -> "pandas.DataFrame":
        return self.runs.get_details(run, max_results, all_results)

    def get_metrics(self, run: str | Run) -> Values:
        return self.runs.get_metrics(run)
