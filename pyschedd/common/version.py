"""The version of pyschedd."""

VERSION = "0.1.0"
