import pytest

from synthwright.core.errors import DataError, StudyError
from synthwright.core.text_encoding import convert_to_utf8, detect_encoding


def convert_bytes(content, encoding=None):
    return convert_to_utf8(memoryview(content), encoding or detect_encoding(content))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("sign", ["", "€", "≥", "™", "é"])
def test_convert_to_utf8_with_detected_unicode_returns_text_without_mark(sign, encoding):
    text = "band,count\n" + f"under 5{sign},1\nother,2\n" * 50
    assert convert_bytes(text.encode(encoding)) == text.encode()


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_detect_encoding_with_late_non_ascii_text_decodes_it(encoding):
    text = "1,2\n" * 200_000 + "Société générale de crédit à Genève,3\n"
    assert convert_bytes(text.encode(encoding)) == text.encode()


def test_convert_to_utf8_with_invalid_byte_names_line_and_hides_content():
    with pytest.raises(DataError, match=r"Line 3 is not valid utf-8.*input\.encoding") as error:
        convert_bytes("town\nKöln\n".encode() + "Köln\n".encode("cp1252"), "utf-8")
    assert error.value.__context__ is None


@pytest.mark.parametrize("encoding", ["ansi-ish", "base64"])
def test_convert_to_utf8_with_unknown_encoding_raises(encoding):
    with pytest.raises(StudyError, match="is not a text encoding"):
        convert_bytes(b"a", encoding)
