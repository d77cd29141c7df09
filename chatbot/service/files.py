"""Attachments, import and export."""

from collections.abc import AsyncGenerator

from chatbot.files.imports import ChatFile
from chatbot.files.readers.reading import Reading
from chatbot.locales import Language
from chatbot.records import Attachment, JsonObject, Visitor
from chatbot.service.base import UseCases
from chatbot.sessions.attachments import Attachments
from chatbot.sessions.changes import SessionChanges
from chatbot.sessions.importing import Importer, ImportReport
from chatbot.sessions.transfer import ExportFile, ExportFormat, Transfer


class FileUseCases(UseCases):
    _changes: SessionChanges
    _attachments: Attachments
    _importer: Importer
    _transfer: Transfer

    async def admit(self, session_id: str, visitor: Visitor) -> None:
        """Count a request before costly work, such as reading an upload, that may end without any change."""
        with self._refusals.noting(visitor.id):
            await self._run(self._changes.admit, session_id, visitor)

    async def attach(
        self, session_id: str, visitor: Visitor, name: str, content: str | Reading, for_edit: int = 0
    ) -> Attachment:
        with self._refusals.noting(visitor.id):
            return await self._run(self._attachments.attach, session_id, visitor, name, content, for_edit)

    async def waiting_file(self, session_id: str, file_id: int) -> Attachment:
        return await self._run(self._attachments.waiting, session_id, file_id)

    async def revise_file(self, session_id: str, visitor: Visitor, file_id: int, reading: Reading) -> int:
        return await self._run(self._attachments.revise, session_id, visitor, file_id, reading)

    async def image(self, session_id: str, visitor: Visitor, key: str) -> bytes:
        return await self._run(self._attachments.image, session_id, self._session_owners(visitor), key)

    async def detach(self, session_id: str, visitor: Visitor, file_id: int) -> None:
        await self._run(self._attachments.detach, session_id, visitor, file_id)

    async def import_session(self, session_id: str, visitor: Visitor, document: object) -> None:
        """Fill an empty session from one chat, as JSON values or text."""
        with self._refusals.noting(visitor.id):
            await self._run(self._importer.fill, session_id, visitor, document)

    async def import_file(
        self, visitor: Visitor, file: ChatFile, open_session: str = ""
    ) -> AsyncGenerator[ImportReport, None]:
        """Make a session of each chat in the file."""
        reports = self._importer.import_file(visitor, self._session_owners(visitor), file, open_session)
        with self._refusals.noting(visitor.id):
            while report := await self._run(next, reports, None):
                yield report

    async def export_document(self, session_id: str) -> JsonObject:
        return await self._run(self._transfer.document, session_id)

    async def export_file(self, session_id: str, form: ExportFormat, language: Language = "en") -> ExportFile:
        return await self._run(self._transfer.export, session_id, form, language)

    async def export_all(self, visitor: Visitor) -> ExportFile:
        return await self._run(self._transfer.export_all, self._session_owners(visitor))
