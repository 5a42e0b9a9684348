"""The pool's signing keys, and the records of issued and revoked tokens."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle, filterfalse
from tempfile import NamedTemporaryFile
from typing import Any

from pyschedd.classad.cells import to_lowercase_keys
from pyschedd.classad.expression import compile_text
from pyschedd.common.errors import PyscheddError, UsageError
from pyschedd.settings.restrictions import LEVELS
from pyschedd.settings.settings import Settings
from pyschedd_protocol.cedar.tokens import Token
from pyschedd_protocol.native import ProtocolError

KEY_NAME = "POOL"
SCOPE_PREFIX = "condor:/"
_KEY_NAME_PATTERN = r"\w[\w.-]{0,99}"
# Key rotation leaves such files behind, and whoever has the replaced key must not regain access through them.
_BACKUP_NAME_PATTERN = rf".*{KEY_NAME}.*|(?i:.*[._-](old|bak|backup|orig|save|rpmsave))"
_MAX_LIFETIME_SECONDS = 1000 * 365 * 86400  # Any expiry time is then a date that can be printed.
_MIN_COUNTED_SECONDS = 86400  # Otherwise short lifetimes would evade a limit on tokens.
_SCRAMBLE_MASK = b"\xde\xad\xbe\xef"  # HTCondor's key files hold the secret XORed with this


class TokenError(PyscheddError):
    """A token cannot be created, or is rejected."""


class Keyring:
    """Signs and validates tokens.

    It rereads its files on each use, so a new key or revocation applies immediately.
    """

    def __init__(self, settings: Settings) -> None:
        self.issuer = settings.get_text("TRUST_DOMAIN")
        self.key_file = settings.get_text("SEC_TOKEN_POOL_SIGNING_KEY_FILE")
        self._key_directory = settings.get_text("SEC_PASSWORD_DIRECTORY")
        self._issued_file = f"{settings.get_text('LOCAL_DIR')}/tokens.issued"
        self._revoked_file = f"{settings.get_text('LOCAL_DIR')}/tokens.revoked"
        self._revocation_expression = settings.get_text("SEC_TOKEN_REVOCATION_EXPR") or settings.get_text(
            "SEC_TOKEN_BLACKLIST_EXPR"
        )
        self._max_age = settings.get_integer("SEC_TOKEN_MAX_AGE")
        self._configured_key_names = {
            KEY_NAME,
            settings.get_text("SEC_TOKEN_ISSUER_KEY"),
            *settings.get_list("SEC_TOKEN_FETCH_ALLOWED_SIGNING_KEYS"),
        }

    @property
    def has_key(self) -> bool:
        return os.access(self.key_file, os.R_OK)

    def create_pool_key(self) -> None:
        """Create the key POOL, unless it exists."""
        if not os.path.lexists(self.key_file):
            # HTCondor truncates at a NUL, before or after unscrambling; hexadecimal digits produce none.
            create_secret_file(self.key_file, _scramble_bytes(os.urandom(32).hex().encode()))

    def list_key_names(self) -> list[str]:
        names = os.listdir(self._key_directory) if os.access(f"{self._key_directory}/.", os.R_OK) else []
        valid_names = (name for name in names if re.fullmatch(_KEY_NAME_PATTERN, name))
        return sorted({KEY_NAME, *filterfalse(self._is_backup_name, valid_names)})

    def _is_backup_name(self, name: str) -> bool:
        return name not in self._configured_key_names and bool(re.fullmatch(_BACKUP_NAME_PATTERN, name))

    def sign_claims(self, claims: dict[str, Any], key_name: str) -> Token:
        return Token.create_signed(claims, key_name, self._read_signing_key(key_name))

    def sign_token(
        self, identity: str, levels: Sequence[str], now: float, lifetime: int | None, key_name: str = KEY_NAME
    ) -> Token:
        """Sign a token without recording it.

        With no `levels`, it has all the authorizations of `identity`.
        """
        claims: dict[str, Any] = {"iat": int(now), "iss": self.issuer, "sub": identity}
        claims["jti"] = os.urandom(16).hex()
        if lifetime is not None:
            claims["exp"] = int(now) + min(lifetime, _MAX_LIFETIME_SECONDS)
        if levels:
            claims["scope"] = " ".join(SCOPE_PREFIX + level for level in levels)
        return self.sign_claims(claims, key_name)

    def issue_token(
        self, identity: str, levels: Sequence[str], now: float, lifetime: int | None, key_name: str = KEY_NAME
    ) -> Token:
        """Sign a token and record its claims, creating the key POOL if there is none."""
        self.create_pool_key()
        token = self.sign_token(identity, levels, now, lifetime, key_name)
        _append_line(self._issued_file, json.dumps(token.claims))
        return token

    def list_issued_tokens(self) -> list[dict[str, Any]]:
        try:
            return list(map(json.loads, _read_lines(self._issued_file)))
        except ValueError as error:
            raise TokenError(f"{self._issued_file} is damaged: {error}") from None

    def count_current_tokens(self, identity: str, now: float) -> int:
        """Return how many unrevoked tokens of `identity` have not expired, or were issued in the last day."""
        revoked_ids = set(_read_lines(self._revoked_file))
        return sum(
            claims["jti"] not in revoked_ids
            and (now - claims["iat"] < _MIN_COUNTED_SECONDS or not has_expired(claims, now))
            for claims in self.list_issued_tokens()
            if claims["sub"] == identity
        )

    def revoke_token(self, token_id: str) -> None:
        _append_line(self._revoked_file, token_id)

    def get_rejection_reason(self, claims: dict[str, Any], now: float) -> str:
        """Return why a token with these `claims` is rejected, or "" if it is valid."""
        if claims.get("iss") != self.issuer or not isinstance(claims.get("sub"), str):
            return "foreign"
        if has_expired(claims, now) or self._exceeds_max_age(claims, now):
            return "expired"
        ad = to_lowercase_keys(
            {name: value for name, value in claims.items() if isinstance(value, str | int | float)}
        )
        result = compile_text(self._revocation_expression or "false").evaluate(ad, now=now)
        # UNDEFINED, ERROR and strings revoke, so that a mistake in the expression admits nobody.
        is_accepted = isinstance(result, int | float) and not result
        return "" if is_accepted and claims.get("jti") not in _read_lines(self._revoked_file) else "revoked"

    def _exceeds_max_age(self, claims: dict[str, Any], now: float) -> bool:
        """A token without an `iat` claim cannot show that it is recent enough."""
        issued_at = claims.get("iat")
        return self._max_age > 0 and not (
            isinstance(issued_at, int | float) and now - issued_at <= self._max_age
        )

    def export_records(self) -> dict[str, list[str]]:
        """Return the lines of the files of issued and of revoked tokens. They hold no secret."""
        return {"issued": _read_lines(self._issued_file), "revoked": _read_lines(self._revoked_file)}

    def merge_records(self, records: Mapping[str, Sequence[str]]) -> None:
        """Add those of `records`, a result of `export_records`, that this pool lacks."""
        for kind, path in (("revoked", self._revoked_file), ("issued", self._issued_file)):
            known_lines = set(_read_lines(path))
            if new_lines := [line for line in records.get(kind, ()) if line not in known_lines]:
                _append_line(path, "\n".join(new_lines))

    def validate_and_sign(self, text: str, now: float) -> Token:
        """Validate the token `text`, and return it with the signature that its holder must prove it has."""
        token = Token(text)
        if token.header.get("alg") != "HS256":
            raise TokenError("the token is not signed with HS256")
        if reason := self.get_rejection_reason(token.claims, now):
            raise TokenError(f"the token is {reason}")
        return token.sign(self._read_signing_key(token.header.get("kid", KEY_NAME)))

    def _read_signing_key(self, key_name: object) -> bytes:
        if not isinstance(key_name, str) or not re.fullmatch(_KEY_NAME_PATTERN, key_name):
            raise TokenError(f"{key_name!r:.80} is not the name of a signing key")
        if self._is_backup_name(key_name):
            raise TokenError(
                f"{key_name} is named like a backup of a key; "
                "to use it, list it in SEC_TOKEN_FETCH_ALLOWED_SIGNING_KEYS"
            )
        path = self.key_file if key_name == KEY_NAME else f"{self._key_directory}/{key_name}"
        try:
            with open(path, "rb") as file:
                if os.fstat(file.fileno()).st_mode & 0o077:
                    raise TokenError(f"others may read the signing key; chmod 600 {path}")
                secret = _scramble_bytes(file.read())
        except OSError as error:
            raise TokenError(f"cannot read the signing key {path}: {error.strerror}") from None
        if not secret:
            raise TokenError(f"the signing key {path} is empty")
        return secret * 2 if key_name == KEY_NAME else secret  # as HTCondor does


def parse_identity(text: str, settings: Settings) -> str:
    """Return the token subject for `text`, which is USER or USER@DOMAIN."""
    identity = text.strip()
    if not identity.partition("@")[0] or not identity.isprintable() or " " in identity:
        raise UsageError(f"'{identity}' is no identity of the form USER or USER@DOMAIN")
    return identity if "@" in identity else f"{identity}@{settings.get_text('UID_DOMAIN')}"


def parse_levels(texts: Sequence[str]) -> list[str]:
    """Return the authorization levels that `texts` list. An empty list would mean all, so it is refused."""
    levels = " ".join(texts).upper().replace(",", " ").split()
    if texts and not (levels and set(levels) <= set(LEVELS)):
        raise UsageError(f"--authz takes {', '.join(LEVELS)}, not '{' '.join(texts)}'")
    return list(dict.fromkeys(levels))


def has_expired(claims: dict[str, Any], now: float) -> bool:
    expiry = claims.get("exp", float("inf"))
    return not (isinstance(expiry, int | float) and now < expiry)


def get_token_directory(settings: Settings) -> str:
    """Return the current user's token directory."""
    home = settings.configuration.environ.get("HOME") or os.path.expanduser("~")
    return settings.get_text("SEC_TOKEN_DIRECTORY") or f"{home}/.condor/tokens.d"


def list_token_files(directory: str) -> list[str]:
    """Return the paths of the files in `directory`. As in HTCondor, skip hidden and unreadable ones."""
    names = sorted(os.listdir(directory)) if os.access(f"{directory}/.", os.R_OK) else []
    paths = (os.path.join(directory, name) for name in names if not name.startswith("."))
    return [path for path in paths if os.path.isfile(path) and os.access(path, os.R_OK)]


def read_token_file(path: str) -> Iterator[Token]:
    """Yield the tokens in the file at `path`, one per line. As in HTCondor, skip invalid lines."""
    for line in _read_lines(path):
        try:
            yield Token.parse(line)
        except ProtocolError:
            continue


def read_tokens(directory: str) -> Iterator[Token]:
    for path in list_token_files(directory):
        yield from read_token_file(path)


def create_secret_file(path: str, data: bytes) -> None:
    """Atomically create `path`, readable only by its owner. An existing file is left unchanged."""
    try:
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        with NamedTemporaryFile(dir=os.path.dirname(path), prefix=".") as temporary_file:
            temporary_file.write(data)
            temporary_file.flush()
            os.fsync(temporary_file.fileno())
            os.link(temporary_file.name, path)
    except FileExistsError:
        pass
    except OSError as error:
        raise TokenError(f"cannot write {path}: {error.strerror}") from None


def _scramble_bytes(data: bytes) -> bytes:
    return bytes(byte ^ mask for byte, mask in zip(data, cycle(_SCRAMBLE_MASK)))


def _read_lines(path: str) -> list[str]:
    try:
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            return [line for line in map(str.strip, file) if line and not line.startswith("#")]
    except FileNotFoundError:
        return []
    except OSError as error:
        raise TokenError(f"cannot read {path}: {error.strerror}") from None


def _append_line(path: str, line: str) -> None:
    try:
        # The daemon must be able to read what root has written. There is no secret in it.
        with open(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644), "w") as file:
            file.write(line + "\n")
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise TokenError(f"cannot write {path}: {error.strerror}") from None
