//! libpq's connection parameters. The URL beats the service file, which beats the environment.

use anyhow::{Context, bail, ensure};
use percent_encoding::percent_decode_str;
use std::os::unix::ffi::OsStringExt;
use std::{borrow::Cow, collections::BTreeMap, ffi::OsString, fs, io::ErrorKind, path::PathBuf};

/// Each parameter that has a variable.
const VARIABLES: [(&str, &str); 28] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("require_auth", "PGREQUIREAUTH"),
    ("requirepeer", "PGREQUIREPEER"),
    ("gssencmode", "PGGSSENCMODE"),
    ("requiressl", "PGREQUIRESSL"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslcertmode", "PGSSLCERTMODE"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("sslsni", "PGSSLSNI"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
];

/// Looks up a variable.
pub(super) type Environment<'a> = &'a dyn Fn(&str) -> Option<OsString>;

/// The parameters that have not been taken yet. Values are bytes, since a password need not be UTF-8.
pub(super) struct Parameters {
    values: BTreeMap<String, Vec<u8>>,
    home: Option<PathBuf>,
    /// The variables that gave a value.
    pub variables: Vec<&'static str>,
}

impl Parameters {
    pub fn gather(url: &str, environment: Environment<'_>) -> anyhow::Result<Self> {
        let variable = |name: &str| environment(name).filter(|value| !value.is_empty());
        let mut parameters =
            Self { values: BTreeMap::new(), home: variable("HOME").map(PathBuf::from), variables: Vec::new() };
        parameters.read_url(url)?;
        if let Some(service) = parameters.take("service").or_else(|| variable("PGSERVICE")?.into_string().ok()) {
            let own = variable("PGSERVICEFILE").map(PathBuf::from).or_else(|| parameters.in_home(".pg_service.conf"));
            let shared = variable("PGSYSCONFDIR").map(|folder| PathBuf::from(folder).join("pg_service.conf"));
            parameters.read_service(&service, own.into_iter().chain(shared))?;
        }
        for (key, name) in VARIABLES {
            if let Some(value) = variable(name).filter(|_| !parameters.values.contains_key(key)) {
                parameters.values.insert(key.into(), value.into_vec());
                parameters.variables.push(name);
            }
        }
        parameters.values.retain(|_, value| !value.is_empty());
        Ok(parameters)
    }

    pub fn take_bytes(&mut self, key: &str) -> Option<Vec<u8>> {
        self.values.remove(key)
    }

    pub fn take(&mut self, key: &str) -> Option<String> {
        self.take_bytes(key).map(|value| String::from_utf8_lossy(&value).into())
    }

    /// The file that a parameter names, or else libpq's default in the home folder if that is there.
    pub fn take_file(&mut self, key: &str, default: &str) -> Option<PathBuf> {
        self.take(key).map(PathBuf::from).or_else(|| self.in_home(default))
    }

    /// A file in the home folder, if it is there.
    pub fn in_home(&self, name: &str) -> Option<PathBuf> {
        self.home.as_ref().map(|home| home.join(name)).filter(|path| path.exists())
    }

    pub fn set_default(&mut self, key: &str, value: &str) {
        self.values.entry(key.into()).or_insert_with(|| value.into());
    }

    /// What is left, in the `key='value'` form that `tokio_postgres` parses.
    pub fn to_connection_string(&self) -> String {
        let quote = |value: Cow<'_, str>| value.replace('\\', r"\\").replace('\'', r"\'");
        self.values.iter().map(|(key, value)| format!("{key}='{}' ", quote(String::from_utf8_lossy(value)))).collect()
    }

    fn read_url(&mut self, url: &str) -> anyhow::Result<()> {
        let is_postgres = |scheme: &str| matches!(scheme.to_ascii_lowercase().as_str(), "postgres" | "postgresql");
        let parts = url.split_once("://").filter(|(scheme, _)| is_postgres(scheme));
        let (_, url) = parts.context("it does not start with postgres://")?;
        // The login ends at the first @, even at one in the query.
        let (login, rest) = url.split_once('@').unwrap_or(("", url));
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        // A password would be taken for part of the user or the host, and so appear in messages.
        let has_parameter = |part: &str| part.contains("user=") || part.contains("password=");
        let stray_at = rest.contains('@') || has_parameter(login) || (!login.is_empty() && has_parameter(place));
        ensure!(!stray_at, "write an @ in a name or password as %40");

        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (addresses, dbname) = place.split_once('/').unwrap_or((place, ""));
        let (hosts, ports): (Vec<_>, Vec<_>) = addresses.split(',').map(split_address).unzip();
        let (host, port) = (hosts.join(","), ports.join(","));
        for (key, value) in
            [("user", user), ("password", password), ("host", &host), ("port", &port), ("dbname", dbname)]
        {
            if !value.is_empty() {
                self.values.insert(key.into(), percent_decode_str(value).collect());
            }
        }
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            let (key, value) = parameter.split_once('=').context("a parameter after the ? has no =")?;
            self.values.insert(checked_key(key)?, percent_decode_str(value).collect());
        }
        Ok(())
    }

    /// Reads the section `[service]` of the first of `files` that has it.
    fn read_service(&mut self, service: &str, files: impl Iterator<Item = PathBuf>) -> anyhow::Result<()> {
        let heading = format!("[{service}]");
        for file in files {
            let text = match fs::read_to_string(&file) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                text => text.with_context(|| format!("cannot read the service file {}", file.display()))?,
            };
            let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
            if !lines.any(|line| line == heading) {
                continue;
            }
            for line in lines.take_while(|line| !line.starts_with('[')) {
                let (key, value) =
                    line.split_once('=').with_context(|| format!("a line of {} has no =", file.display()))?;
                self.values.entry(checked_key(key)?).or_insert_with(|| value.into());
            }
            return Ok(());
        }
        bail!("no service file defines the service \"{service}\"")
    }
}

/// Splits `HOST:PORT` or `[ADDRESS]:PORT`. Either part may be empty.
fn split_address(address: &str) -> (&str, &str) {
    match address.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((host, rest)) => (host, rest.strip_prefix(':').unwrap_or(rest)),
        None => address.split_once(':').unwrap_or((address, "")),
    }
}

/// Any other character would change the meaning of the connection string.
fn checked_key(key: &str) -> anyhow::Result<String> {
    let is_word = !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    ensure!(is_word, "a parameter's name may have only letters, digits and _");
    Ok(key.into())
}
