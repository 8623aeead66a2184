"""Matches on the wire: bare OXM TLVs, exactly as Open vSwitch itself would write them."""

from collections.abc import Sequence
from functools import lru_cache
from struct import unpack_from

from .errors import ProtocolError
from .fields import ALL_FIELDS, Field, Notation, Term
from .text import format_term

_KNOWN = {field.header >> 9: field for field in ALL_FIELDS}
_EXPERIMENTER_CLASS = 0xFFFF
_INSTRUCTION_HEADER = 8
_SET_FIELD = 25


def encode_match(terms: Sequence[Term]) -> bytes:
    """Encodes terms given in any order. Those on one field are merged, and must agree."""
    encoded, rank = b"", -1
    for field, value, mask in terms:
        if field.rank <= rank:
            return encode_match(_in_order(terms))
        rank = field.rank
        if mask == field.exact_mask:
            encoded += (field.exact_tlv | value).to_bytes(field.exact_size)
        elif mask:
            encoded += (field.masked_tlv | value << field.shift | mask).to_bytes(field.masked_size)
    return encoded


def _in_order(terms: Sequence[Term]) -> list[Term]:
    by_rank: dict[int, Term] = {}
    for term in terms:
        rank = term[0].rank
        by_rank[rank] = _merge(by_rank[rank], term) if rank in by_rank else term
    return [by_rank[rank] for rank in sorted(by_rank)]


def _merge(one: Term, other: Term) -> Term:
    if (one[1] ^ other[1]) & one[2] & other[2]:
        raise ValueError(f"no packet matches both {format_term(one)} and {format_term(other)}")
    return (one[0], one[1] | other[1], one[2] | other[2])


def decode_match(match: bytes) -> tuple[Term, ...]:
    """Decodes TLVs in their order. A field that we do not know gets an opaque `Field`."""
    terms = []
    at = 0
    while at < len(match):
        header = int.from_bytes(match[at : at + 4])
        end = at + 4 + (header & 0xFF)
        if end > len(match):
            raise ProtocolError(f"a match is cut short in the field at byte {at}")
        terms.append(_decode_term(header, match[at + 4 : end]))
        at = end
    return tuple(terms)


def written_fields(instructions: bytes) -> list[Term]:
    """What the `set_field` actions of a flow with one instruction write, such as a learned flow."""
    terms: list[Term] = []
    at = _INSTRUCTION_HEADER
    while at < len(instructions):
        kind, length, header = unpack_from("!HHI", instructions, at)
        if kind == _SET_FIELD:
            terms += decode_match(instructions[at + 4 : at + 8 + (header & 0xFF)])
        at += length or len(instructions)
    return terms


def _decode_term(header: int, payload: bytes) -> Term:
    experimenter = b""
    if header >> 16 == _EXPERIMENTER_CLASS:
        experimenter, payload = payload[:4], payload[4:]
    masked = bool(header & 0x100)
    size, odd = divmod(len(payload), 2 if masked else 1)
    if size and not odd:
        field = _KNOWN.get(header >> 9) or _opaque(header >> 9, experimenter, size)
        if field.shift == 8 * size:
            mask = field.full_mask & int.from_bytes(payload[size:]) if masked else field.full_mask
            return (field, int.from_bytes(payload[:size]) & mask, mask)
    raise ProtocolError(f"match field {header:#010x} has the wrong length")


@lru_cache(maxsize=1024)
def _opaque(code: int, experimenter: bytes, size: int) -> Field:
    name = f"field_{code >> 7:04x}{experimenter.hex()}_{code & 0x7F}"
    rank = len(ALL_FIELDS) + (code << 32 | int.from_bytes(experimenter))
    return Field(name, code, 8 * size, Notation.HEX, rank=rank, experimenter=experimenter)
