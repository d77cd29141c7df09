"""Who a request comes from."""

from dataclasses import dataclass

from chatbot.records import Visitor


@dataclass(frozen=True, slots=True)
class Caller:
    address: str = ""  # a keyed digest; empty for someone who is known better than by an address
    visitor_id: str = ""  # from an invite, or carried over from another device
    link: str = ""  # the digest of the secret that gave `visitor_id`
    name: str = ""  # on the invite
    sign_in: str = ""  # the digest of a sign-in with the password
    owner: bool = False
    dead_link: bool = False  # they showed an invite or a device's link that no longer holds

    def visitor(self, token: str) -> Visitor:
        """`token` is what the browser made up for itself, or an API call's session id."""
        return Visitor(self.visitor_id or Visitor.of(token).id, self.address)

    @property
    def party(self) -> str:
        """Whose share of the server this request takes. Unlike a token, it cannot be made up."""
        return self.visitor_id if self.name else self.sign_in or self.address
