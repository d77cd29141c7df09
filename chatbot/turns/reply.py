"""Saves a reply, in the same transactions as its ledger row, and shows each call to the turn's followers."""

from dataclasses import replace
from typing import Any

from sqlalchemy import Connection

from chatbot.billing.meter import Account, CallListener
from chatbot.errors import ChatError
from chatbot.memory.planner import PreparedRequest
from chatbot.models.call import CallOutput
from chatbot.models.cancellation import Stopped
from chatbot.records import Call, JsonObject, Message
from chatbot.store import leases, messages, sessions, windows
from chatbot.store.leases import Lease
from chatbot.tokens.remote import hurried
from chatbot.tools.registry import UNFINISHED
from chatbot.turns.events import TurnStream


class TurnListener(CallListener):
    """For any call of a turn. Alone it serves a summary, which is no message and leaves the badge as is."""

    def __init__(self, lease: Lease, stream: TurnStream, account: Account) -> None:
        self._lease = lease
        self._stream = stream
        self._account = account

    def on_queued(self, place: int) -> None:
        if place:
            self._stream.publish(phase="queued", place=place)

    def on_retry(self) -> None:
        self._stream.publish(phase="retrying")

    def on_open(self, connection: Connection) -> None:
        sessions.touch(connection, self._lease.session_id)
        if not leases.holds(connection, self._lease):
            raise Stopped

    def on_change(self, call: Call, output: CallOutput) -> None:
        self._publish(call, phase="compacting", reply=None)

    def on_settle(self, connection: Connection, call: Call, output: CallOutput) -> None:
        sessions.touch(connection, self._lease.session_id)

    def _publish(self, call: Call, **shown: Any) -> None:
        account, before = self._account, self._stream.state.call
        # Until output arrives the server may still reject a call. Until it ends its figures may still fall,
        # which a total never does.
        spent = account.spent.plus(call) if call.status == "running" and call.output_tokens else account.spent
        stored = before is not None and before.id != call.id
        self._stream.publish(stored=stored, call=replace(call), spent=spent, totals=account.totals, **shown)


class ReplyWriter(TurnListener):
    def __init__(
        self, lease: Lease, stream: TurnStream, account: Account, request: PreparedRequest, notes: JsonObject
    ) -> None:
        super().__init__(lease, stream, account)
        self.reply = Message("assistant", "")
        self.results: list[Message] = []  # one for each tool call, unfinished until the tool returns
        self._request = request
        self._notes = notes or None
        self.earlier = stream.state.answer

    def on_open(self, connection: Connection) -> None:
        super().on_open(connection)
        self.reply = Message("assistant", "", status="running", notes=self._notes)
        messages.append(connection, self._lease.session_id, [self.reply])

    def on_change(self, call: Call, output: CallOutput) -> None:
        self._update(call, output)
        self._publish(
            call,
            phase="replying" if call.output_tokens else "waiting",
            reply=replace(self.reply),
            answer="\n\n".join(filter(None, (self.earlier, self.reply.content))),
            context=self._request.context.grown(output.content_tokens),
        )

    def on_settle(self, connection: Connection, call: Call, output: CallOutput) -> None:
        self._update(call, output)
        session_id, reply = self._lease.session_id, self.reply
        sessions.touch(connection, session_id, messages.text_bytes(reply))
        if reply.tool_calls and leases.holds(connection, self._lease):
            # Stored now, so that no stop or crash can leave a call without a result.
            self.results = [
                Message("tool", UNFINISHED, status="running", tool_call_id=each["id"])
                for each in reply.tool_calls
            ]
            messages.append(connection, session_id, self.results)
        else:
            reply.tool_calls = None
        if reply.content or reply.reasoning or reply.tool_calls:
            with hurried(0):  # no transaction waits for a server to count
                self._request.config.counter.record(reply)
            fields = ("content", "reasoning", "tool_calls", "status", "tokens", "counter")
            messages.save(connection, [(session_id, reply)], *fields)
        else:
            messages.remove(connection, session_id, reply.id)

    def withdraw(self, connection: Connection) -> None:
        """Take back a reply to a prompt that the server cut. Its call stays in the ledger."""
        session_id = self._lease.session_id
        sessions.touch(connection, session_id, -messages.text_bytes(self.reply))
        for message in reversed([self.reply, *self.results]):
            messages.remove(connection, session_id, message.id)
        windows.disregard_bills(connection, session_id, self._request.config.model)

    def _update(self, call: Call, output: CallOutput) -> None:
        reply = self.reply
        if reply.status != "running":
            return
        reply.content, reply.reasoning = output.content, output.reasoning
        if call.status == "done":
            reply.status = "length" if output.finish == "length" else "done"
            reply.tool_calls = (output.tool_calls(call.id) or None) if self._request.config.tools else None
            if reply.status == "length" and call.limited_by:
                self._stream.note(ChatError(f"budget.shortened_{call.limited_by}"))
        elif call.status != "running":
            reply.status = "stopped" if call.status == "stopped" else "cut"
