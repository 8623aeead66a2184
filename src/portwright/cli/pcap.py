"""The pcap file format, for Ethernet frames with times in microseconds."""

from struct import pack

_MAGIC, _VERSION, _LONGEST_FRAME, _ETHERNET = 0xA1B2C3D4, (2, 4), 0xFFFF, 1

HEADER = pack("<IHH8xII", _MAGIC, *_VERSION, _LONGEST_FRAME, _ETHERNET)


def record(when: float, frame: bytes) -> bytes:
    seconds, microseconds = divmod(int(when * 1_000_000), 1_000_000)
    return pack("<IIII", seconds, microseconds, len(frame), len(frame)) + frame
