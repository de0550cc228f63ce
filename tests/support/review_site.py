"""A software authenticator, and an approver who uses it through the review site's HTTP API."""

import hashlib
import re
import secrets
from datetime import timedelta

import httpx
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from fido2.cose import ES256
from fido2.utils import websafe_encode
from fido2.webauthn import (
    AttestationObject,
    AttestedCredentialData,
    AuthenticatorData,
    CollectedClientData,
)

from support.runs import overwrite_record
from synthwright.governance.enrolment import PasskeyRegistry, get_approver
from synthwright.release.dossier import write_dossier
from synthwright.release.finalization import finalize_release
from synthwright.review_site.address import build_run_path
from synthwright.review_site.server import serve_review_site
from synthwright.workspace.deployment_config import load_deployed_studies
from synthwright.workspace.study_directory import StudyDirectory

PRESENT_AND_VERIFIED = AuthenticatorData.FLAG.UP | AuthenticatorData.FLAG.UV


class SoftwareAuthenticator:
    """One ES256 credential, which answers as a browser at `origin` would."""

    def __init__(self, origin):
        self.origin, self.flags = origin, PRESENT_AND_VERIFIED
        self.key, self.credential_id = (
            ec.generate_private_key(ec.SECP256R1()),
            secrets.token_bytes(),
        )

    def create_credential(self, options):
        public_key = ES256.from_cryptography_key(self.key.public_key())
        credential = AttestedCredentialData.create(bytes(16), self.credential_id, public_key)
        flags = self.flags | AuthenticatorData.FLAG.AT
        data = AuthenticatorData.create(_hash_text(options["rp"]["id"]), flags, 0, credential)
        return self._build_response(
            clientDataJSON=self._build_client_data("webauthn.create", options),
            attestationObject=AttestationObject.create("none", data, {}),
        )

    def sign_challenge(self, options):
        client_data = self._build_client_data("webauthn.get", options)
        data = AuthenticatorData.create(_hash_text(options["rpId"]), self.flags, 0)
        return self._build_response(
            clientDataJSON=client_data,
            authenticatorData=data,
            signature=self.key.sign(data + client_data.hash, ec.ECDSA(hashes.SHA256())),
        )

    def _build_client_data(self, ceremony_type, options):
        return CollectedClientData.create(ceremony_type, options["challenge"], self.origin)

    def _build_response(self, **fields):
        credential_id = websafe_encode(self.credential_id)
        response = {name: websafe_encode(value) for name, value in fields.items()}
        return {"id": credential_id, "rawId": credential_id, "response": response}


class SiteClient(httpx.Client):
    """A person's browser and authenticator, for the test server at `origin`."""

    def __init__(self, origin):
        super().__init__(base_url=origin, headers={"Origin": origin}, trust_env=False)
        self.authenticator = SoftwareAuthenticator(origin)

    def answer_ceremony(self, path, **body):
        """Begin the ceremony at `path`, and return the body that completes it."""
        answer = self.post(f"{path}/options", json=body).raise_for_status().json()
        credential = (
            self.authenticator.create_credential(answer["create"])
            if "create" in answer
            else self.authenticator.sign_challenge(answer["get"])
        )
        return body | {"ceremony": answer["ceremony"], "credential": credential}

    def perform_ceremony(self, path, **body):
        return self.post(path, json=self.answer_ceremony(path, **body))

    def read_decision_form(self, run, **fields):
        """The fields that the page of `run` would submit for an approval, with `fields`."""
        page = self.get(build_run_path(run)).raise_for_status().text
        evidence, package = re.search(r'data-evidence="(\w+)" data-package="(\w*)"', page).groups()
        hashes_shown = {"evidence_sha256": evidence, "package_sha256": package or None}
        return {"approves": True, "reason": "Read and agreed."} | hashes_shown | fields

    def submit_decision(self, run, **fields):
        path = f"{build_run_path(run)}/decision"
        return self.perform_ceremony(path, **self.read_decision_form(run, **fields))


def conclude_run(run):
    """Stands in for the release flow, without Prefect and without the dossier's plots."""
    state, message = finalize_release(run)
    record = overwrite_record(run, state=state, message=message)
    write_dossier(run.review, run.load_study(), record, None, None)


def serve_runs(*runs, url=None, port=0, on_decision=conclude_run):
    """Serve the studies of `runs`, from study files that are written beside their workspace."""
    paths = {get_study_path(run): run.load_study() for run in runs}
    for path, study in paths.items():
        path.write_text(study.model_dump_json(exclude_unset=True))
    return serve_review_site(load_deployed_studies(list(paths), None), port, url, on_decision)


def get_study_path(run):
    return run.directory.parents[2] / f"{run.directory.parent.name}.yaml"


def get_registry(run):
    return PasskeyRegistry(StudyDirectory.from_run(run))


def issue_token(run, name, lifetime=timedelta(hours=1), **options):
    approver = get_approver(run.load_study().release.approvers, name)
    return get_registry(run).issue_invitation(approver, lifetime, **options)


def enrol_client(origin, run, name, **options):
    """A client that has enrolled as the approver `name` of the study of `run`, and signed in."""
    client = SiteClient(origin)
    client.perform_ceremony("/enrol", token=issue_token(run, name, **options)).raise_for_status()
    client.perform_ceremony("/sign-in").raise_for_status()
    return client


def _hash_text(text):
    return hashlib.sha256(text.encode()).digest()
