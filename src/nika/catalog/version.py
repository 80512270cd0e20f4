"""This engine's version, and the commit of the specification that it implements."""

VERSION = "0.3.0"
SPEC_COMMIT = "746e21a6"
