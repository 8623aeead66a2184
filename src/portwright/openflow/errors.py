"""What can go wrong on an OpenFlow connection, and the switch's names for it."""

import struct


class ProtocolError(Exception):
    """The peer sent something that is not OpenFlow 1.5 as we know it."""


class Rejected(Exception):
    """The switch refused messages; `errors` pairs each one's index with the error's name.

    The index is -1 when the switch refused a bundle without blaming any one message.
    """

    def __init__(self, errors: list[tuple[int, str]]) -> None:
        super().__init__(errors)
        self.errors = errors

    def __str__(self) -> str:
        index, name = self.errors[0]
        what = "the bundle" if index < 0 else f"message {index}"
        more = f" (and {len(self.errors) - 1} more)" if len(self.errors) > 1 else ""
        return f"the switch rejected {what}: {name}{more}"


# By error type: the prefix of its names, then the names in order of code.
_STANDARD = {
    0: "OFPHFC INCOMPATIBLE EPERM",
    1: "OFPBRC BAD_VERSION BAD_TYPE BAD_STAT BAD_VENDOR BAD_SUBTYPE EPERM BAD_LEN BUFFER_EMPTY"
    " BUFFER_UNKNOWN BAD_TABLE_ID IS_SECONDARY BAD_PORT BAD_PACKET MULTIPART_BUFFER_OVERFLOW"
    " MULTIPART_REQUEST_TIMEOUT MULTIPART_REPLY_TIMEOUT MULTIPART_BAD_SCHED PIPELINE_FIELDS_ONLY",
    2: "OFPBAC BAD_TYPE BAD_LEN BAD_VENDOR BAD_VENDOR_TYPE BAD_OUT_PORT BAD_ARGUMENT EPERM TOO_MANY"
    " BAD_QUEUE BAD_OUT_GROUP MATCH_INCONSISTENT UNSUPPORTED_ORDER BAD_TAG BAD_SET_TYPE"
    " BAD_SET_LEN BAD_SET_ARGUMENT BAD_SET_MASK BAD_METER",
    3: "OFPBIC UNKNOWN_INST UNSUP_INST BAD_TABLE_ID UNSUP_METADATA UNSUP_METADATA_MASK"
    " BAD_EXPERIMENTER BAD_EXP_TYPE BAD_LEN EPERM DUP_INST",
    4: "OFPBMC BAD_TYPE BAD_LEN BAD_TAG BAD_DL_ADDR_MASK BAD_NW_ADDR_MASK BAD_WILDCARDS BAD_FIELD"
    " BAD_VALUE BAD_MASK BAD_PREREQ DUP_FIELD EPERM",
    5: "OFPFMFC UNKNOWN TABLE_FULL BAD_TABLE_ID OVERLAP EPERM BAD_TIMEOUT BAD_COMMAND BAD_FLAGS"
    " CANT_SYNC BAD_PRIORITY IS_SYNC",
    6: "OFPGMFC GROUP_EXISTS INVALID_GROUP WEIGHT_UNSUPPORTED OUT_OF_GROUPS OUT_OF_BUCKETS"
    " CHAINING_UNSUPPORTED WATCH_UNSUPPORTED LOOP UNKNOWN_GROUP CHAINED_GROUP BAD_TYPE BAD_COMMAND"
    " BAD_BUCKET BAD_WATCH EPERM UNKNOWN_BUCKET BUCKET_EXISTS",
    10: "OFPSCFC BAD_FLAGS BAD_LEN EPERM",
    12: "OFPMMFC UNKNOWN METER_EXISTS INVALID_METER UNKNOWN_METER BAD_COMMAND BAD_FLAGS BAD_RATE"
    " BAD_BURST BAD_BAND BAD_BAND_VALUE OUT_OF_METERS OUT_OF_BANDS",
    14: "OFPBPC BAD_TYPE BAD_LEN BAD_VALUE TOO_MANY DUP_TYPE BAD_EXPERIMENTER BAD_EXP_TYPE"
    " BAD_EXP_VALUE EPERM",
    16: "OFPMOFC UNKNOWN MONITOR_EXISTS INVALID_MONITOR UNKNOWN_MONITOR BAD_COMMAND BAD_FLAGS"
    " BAD_TABLE_ID BAD_OUT",
    17: "OFPBFC UNKNOWN EPERM BAD_ID BUNDLE_EXIST BUNDLE_CLOSED OUT_OF_BUNDLES BAD_TYPE BAD_FLAGS"
    " MSG_BAD_LEN MSG_BAD_XID MSG_UNSUP MSG_CONFLICT MSG_TOO_MANY MSG_FAILED TIMEOUT"
    " BUNDLE_IN_PROGRESS",
}
_NICIRA = {
    2: "NXBRC_NXM_INVALID",
    3: "NXBRC_NXM_BAD_TYPE",
    4: "NXBRC_MUST_BE_ZERO",
    11: "NXBAC_MUST_BE_ZERO",
    13: "NXFMFC_BAD_TABLE_ID",
    22: "OFPBFC_BAD_VERSION",
    42: "NXBAC_CT_DATAPATH_SUPPORT",
    43: "NXBMC_CT_DATAPATH_SUPPORT",
}
_EXPERIMENTER = 0xFFFF


def error_name(body: bytes) -> str:
    """Names the error in the body of an error message."""
    if len(body) < 4:
        raise ProtocolError("an error message is cut short")
    kind, code = struct.unpack_from("!HH", body)
    if kind == _EXPERIMENTER:
        return _NICIRA.get(code, f"experimenter error {code}")
    prefix, *names = _STANDARD.get(kind, "unknown").split()
    return f"{prefix}_{names[code]}" if code < len(names) else f"error type {kind}, code {code}"
