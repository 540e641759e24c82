"""Certificates for the tests' own servers."""

import subprocess


def self_signed(folder):
    """Make a certificate for 127.0.0.1, and return its file and its key's."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    command = [
        *("openssl", "req", "-x509", "-nodes", "-newkey", "rsa:2048", "-subj", f"/O={folder.name}"),
        *("-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key),
    ]
    subprocess.run(command, check=True, capture_output=True)
    return certificate, key
