"""An archive and its scp on their way from the old pair to the new one.

At every step, readers find the old pair, find the new pair, or are refused.
"""

from __future__ import annotations

import contextlib
import io
import re
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from ..formats.base import FileFormat, WriteOptions
from ..formats.detect import open_reader
from ..formats.registry import ARK
from ..storage.inputs import open_file
from ..storage.outputs import LineOutput, Output, stage_output, text_output
from ..storage.paths import Target
from ..storage.store import EDGE, naming_file
from ..values.encoder import Encoder
from ..values.options import ReadOptions
from .overwriting import reads_from
from .scpx_lines import WaitingLines, names_scpx
from .table_writer import TableWriter, check_format, check_pair, format_for_writing

_BINARY_ARK = re.compile(rb"[!-~]+ \0B")


class Draft:
    """Call `start`, then `publish` if all went well, and `discard` whatever happened.

    A `durable` draft is synced, and replaces old files where any other overwrites them.
    It is `inspected` if `publish` will be given something to inspect it.
    """

    def __init__(
        self, ark: Target, scp: Target | None, append: bool, durable: bool, inspected: bool = False
    ) -> None:
        if scp is not None:
            check_pair(ark, scp, append)
        self._ark, self._scp, self._append, self._durable = ark, scp, append, durable
        self._read_back = inspected or (durable and names_scpx(scp))
        self._outputs: list[Output] = []  # the archive's, and then the scp's
        self._writer: TableWriter | None = None
        self._new_lines: io.BytesIO | None = None
        self._to_compile: WaitingLines | None = None

    def start(self, chosen: FileFormat, options: WriteOptions) -> TableWriter:
        """An append goes on in the format that the archive has, if it holds anything."""
        how = {"append": self._append, "durable": self._durable, "read_back": self._read_back}
        self._outputs.append(stage_output(self._ark, **how))  # in one line, for Ctrl-C's sake
        archive, lines = self._outputs[0], None
        self._was_empty = archive.path is not None and not archive.position
        if self._append:
            chosen = self._format_to_continue(archive, options.encoder) or chosen
            check_format(chosen, self._ark, append=True)
        if self._scp is not None and self._append:
            # The lines wait, so that the scp stays readable if we are killed. Jobs that share an
            # scp through save_ark then hold it only for a moment.
            if self._durable:
                self._open_scp(self._scp)
            self._new_lines = io.BytesIO()
            lines = LineOutput(Output(self._new_lines, str(self._scp), owned=False))
        elif self._scp is not None and names_scpx(self._scp):
            self._outputs.append(stage_output(self._scp))
            self._outputs[1].staged.depend_on(archive.staged)
            self._to_compile = WaitingLines(self._ark, options.encoder, self._outputs[1].path)
            lines = self._to_compile.lines
        elif self._scp is not None:
            lines = LineOutput(self._open_scp(self._scp))
        self._writer = TableWriter(chosen, archive, lines, options)
        return self._writer

    def _open_scp(self, scp: Target) -> Output:
        if len(self._outputs) == 1:
            if isinstance(scp, io.TextIOBase):
                self._outputs.append(text_output(scp))
            else:
                self._outputs.append(stage_output(scp, append=self._append, durable=self._durable))
                self._outputs[1].staged.depend_on(self._outputs[0].staged)
                if self._append and self._was_empty:
                    self._warn_of_old_lines(self._outputs[1])
        return self._outputs[1]

    def _warn_of_old_lines(self, scp: Output) -> None:
        """Only its ends are looked at, since a program may start an archive for each record."""
        location = f" {self._outputs[0].name}:".encode("utf-8", "surrogateescape")
        if location in scp.earlier_head() or location in scp.earlier_tail(EDGE):
            warnings.warn(
                f"{scp.name} points into an earlier {self._outputs[0].name}, which is gone, so its "
                "old keys will give other records; delete it, or write without append",
                stacklevel=1,
            )

    def _format_to_continue(self, archive: Output, encoder: Encoder) -> FileFormat | None:
        if not (head := archive.earlier_head()):
            return None
        if _BINARY_ARK.match(head) and not self._durable:
            return ARK
        reader = open_reader(open_file(str(self._ark)), ReadOptions(encoder.kind))
        with reader.stream:
            if reader.format.appendable and (self._durable or reader.format is not ARK):
                reader.check_finished()
        return reader.format

    def publish(self, inspect: Callable[[str], None] | None = None) -> None:
        """`inspect` gets the path of the finished archive, and may raise to hold it back."""
        assert self._writer
        failed = self._writer.output.failed
        self._writer.close()
        if failed:
            raise OSError(f"{self._writer.output.name}: not finished, since a write failed")
        if self._new_lines and self._scp is not None:
            lines = LineOutput(self._open_scp(self._scp))
            with naming_file(lines.name), contextlib.closing(lines):
                lines.stream.write(self._new_lines.getvalue().decode("utf-8", "surrogateescape"))
        if self._to_compile and not self._durable:
            # Its archive is unreadable until published. Meanwhile a local scpx is refused as stale.
            self._outputs[1].staged.withdraw_old()
            self._publish(self._outputs[:1], inspect)
            self._compile(None)
            return self._publish(self._outputs[1:], None)
        if self._to_compile:
            self._outputs[0].staged.sync()
            self._compile(self._outputs[0].staged.written)
        self._publish(self._outputs, inspect)

    def _compile(self, written: str | None) -> None:
        assert self._to_compile
        with contextlib.closing(self._outputs[1]) as output:
            self._to_compile.compile(output, written)

    @staticmethod
    def _publish(outputs: list[Output], inspect: Callable[[str], None] | None) -> None:
        archive, *lists = files = [output.staged for output in outputs]
        for file in files:
            file.sync()
        if inspect:
            inspect(archive.written)
        for file in files:
            file.claim()
        for file in lists:
            file.withdraw_old()
        try:
            for file in files:
                file.publish()
        except BaseException:
            for file in lists if archive.published else ():  # there is no way back
                file.publish()
            raise

    def discard(self) -> None:
        try:
            if self._writer and not self._writer.closed:
                with contextlib.suppress(OSError):
                    self._writer.close(complete=False)
        finally:
            # Readers must see new records before their lines, and the next writer an scp restored.
            published = self._outputs and self._outputs[0].staged.published
            for output in self._outputs if published else self._outputs[::-1]:
                output.discard()
            if self._to_compile:
                self._to_compile.close()


def write_in_place(
    ark: Target, scp: Target | None, table: Mapping[str, Any], encoder: Encoder, append: bool
) -> None:
    """An archive that `table` itself reads from is replaced instead, once all has been read."""
    chosen = format_for_writing(ark, False, ark_encoder=encoder)
    draft = Draft(ark, scp, append, durable=not append and reads_from(table, ark))
    try:
        writer = draft.start(chosen, WriteOptions(encoder))
        for key in table:
            writer.write(key, table[key])
        draft.publish()
        draft.discard()
    except BaseException:  # a signal may have cut the clean-up short
        draft.discard()
        raise
