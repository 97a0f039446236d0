import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { run, tempDir } from "./system.mjs";

/**
 * A self-signed certificate for 127.0.0.1: the paths `files.certificate` and `files.key`, its text as `ca`, and the
 * `flags` that serve it. `key` is as openssl's `-newkey` takes it.
 */
export async function certificate(folder = tempDir(), key = "ec -pkeyopt ec_paramgen_curve:P-256") {
  const files = { certificate: join(folder, "certificate.pem"), key: join(folder, "key.pem") };
  const { code, stderr } = await run("openssl", [
    ...`req -x509 -newkey ${key} -nodes -days 2 -subj /CN=mantou`.split(" "),
    ..."-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE".split(" "),
    ...["-out", files.certificate, "-keyout", files.key],
  ]);
  assert.equal(code, 0, stderr);
  const flags = ["--tls-certificate", files.certificate, "--tls-key", files.key];
  return { files, ca: readFileSync(files.certificate, "utf8"), flags };
}
