"""The web site on which approvers read a dossier and sign their decision with a passkey."""
