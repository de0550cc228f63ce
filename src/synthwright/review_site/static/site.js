// Submits the site's forms as JSON, through a WebAuthn ceremony where one is needed.

const BROWSER_ERROR_MESSAGES = {
  NotAllowedError: "The passkey prompt was cancelled or timed out, or this device has no passkey for the site. Nothing was signed.",
  InvalidStateError: "This device holds the passkey of another approver of this study. Each approver needs a device of their own.",
};

const getElement = (id) => document.getElementById(id);

async function postJson(path, body = {}) {
  const response = await fetch(path, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  });
  if (response.ok) return response.json();
  const { error } = await response.json().catch(() => ({}));
  throw new Error(error ?? `The site answered with status ${response.status}. Reload the page.`);
}

async function performCeremony(path, body = {}) {
  if (!window.PublicKeyCredential?.parseRequestOptionsFromJSON) {
    throw new Error("This browser cannot use passkeys here. Update it, or use another.");
  }
  const { ceremony, create, get } = await postJson(`${path}/options`, body);
  const credential = await (create
    ? navigator.credentials.create({ publicKey: PublicKeyCredential.parseCreationOptionsFromJSON(create) })
    : navigator.credentials.get({ publicKey: PublicKeyCredential.parseRequestOptionsFromJSON(get) }));
  return postJson(path, { ...body, ceremony, credential });
}

// Runs `action` unless `form` is busy, and shows its error in the form.
async function runFormAction(form, action) {
  if (form.ariaBusy) return;
  const alert = form.querySelector("[role=alert]");
  form.ariaBusy = "true";
  alert.textContent = "";
  try {
    await action();
  } catch (error) {
    alert.textContent = BROWSER_ERROR_MESSAGES[error.name] ?? error.message;
  } finally {
    form.ariaBusy = null;
  }
}

function handleSubmit(id, action) {
  const form = getElement(id);
  form?.addEventListener("submit", (event) => {
    event.preventDefault();
    runFormAction(form, () => action(form, event.submitter));
  });
}

handleSubmit("sign-in", async () => {
  await performCeremony("/sign-in");
  location.reload();
});

handleSubmit("sign-out", async () => {
  await postJson("/sign-out");
  location.assign("/");
});

for (const id of ["package", "release"]) {
  handleSubmit(id, async (form) => {
    await postJson(`${form.dataset.path}/${id}`);
    location.reload();
  });
}

handleSubmit("decision", async (form) => {
  const fields = new FormData(form);
  const approves = fields.get("verdict") === "approve";
  const reason = fields.get("reason").trim();
  if (!reason) throw new Error("Give a reason for your decision.");
  if (approves && form.querySelector("[name=waives]:not(:checked)")) {
    throw new Error("To approve, waive each item above. If you cannot accept one, reject the run.");
  }
  await performCeremony(`${form.dataset.path}/decision`, {
    approves,
    reason,
    waives: approves ? fields.getAll("waives") : [],
    evidence_sha256: form.dataset.evidence,
    package_sha256: form.dataset.package || null,
  });
  location.assign(form.dataset.path);
});

handleSubmit("enrolment", async (form, button) => {
  const { fingerprint } = await performCeremony("/enrol", {
    token: location.hash.slice(1),
    uses_existing_passkey: button?.name === "existing",
  });
  getElement("fingerprint").textContent = fingerprint;
  form.hidden = true;
  getElement("enrolled").hidden = false;
  getElement("enrolled").focus();
});

if (getElement("enrolment")) {
  addEventListener("hashchange", () => location.reload());
  runFormAction(getElement("enrolment"), async () => {
    const { person, study } = await postJson("/enrol/invitation", { token: location.hash.slice(1) });
    getElement("person").textContent = person;
    getElement("study").textContent = study;
    getElement("invitation").hidden = false;
  });
}
