//! A `postgres://` URL, read as libpq reads it. Nothing here ever prints the password.

use super::tls::{self, Check};
use anyhow::{Context, anyhow, bail, ensure};
use std::{fmt, path::Path, time::Duration};
use tokio_postgres::config::{Config, Host, SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

const DEFAULT_LEASE: Duration = Duration::from_secs(2);
const SHORTEST_LEASE: Duration = Duration::from_millis(500);
const LONGEST_LEASE: Duration = Duration::from_secs(3600);
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const SYSTEM_AUTHORITIES: &str = "system";

/// Where a PostgreSQL store is, and how to log in. It prints without the password.
#[derive(Clone)]
pub struct Database {
    pub(super) config: Config,
    pub(super) tls: MakeRustlsConnect,
    /// How long a master may go without renewing its lease.
    pub(super) lease: Duration,
}

/// The parameters of a URL that `tokio_postgres` does not know.
#[derive(Default)]
struct OwnParameters {
    sslmode: Option<String>,
    /// A file, or [`SYSTEM_AUTHORITIES`].
    sslrootcert: Option<String>,
    lease: Option<Duration>,
}

impl Database {
    /// Reads a URL. Without a password in it, `PGPASSWORD` gives one.
    pub fn parse(url: &str) -> anyhow::Result<Self> {
        Self::parse_parts(url.trim()).context("the PostgreSQL URL is wrong")
    }

    fn parse_parts(url: &str) -> anyhow::Result<Self> {
        // `tokio_postgres` takes any other spelling of the scheme for the start of a key, which its error quotes.
        let is_postgres = |scheme: &str| matches!(scheme.to_ascii_lowercase().as_str(), "postgres" | "postgresql");
        let parts = url.split_once("://").filter(|(scheme, _)| is_postgres(scheme));
        let (_, url) = parts.context("it does not start with postgres://")?;
        // The login ends at the first @, even at one in the query.
        let (login, rest) = url.split_at(url.find('@').unwrap_or(0));
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        // A password would be taken for part of the user or the host, and so appear in messages.
        let has_parameter = |part: &str| part.contains("user=") || part.contains("password=");
        let stray_at =
            rest.matches('@').count() > 1 || has_parameter(login) || (!login.is_empty() && has_parameter(place));
        ensure!(!stray_at, "write an @ in a name or password as %40");
        let mut own = OwnParameters::default();
        let mut others = Vec::new();
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            if !own.take(parameter)? {
                others.push(parameter);
            }
        }
        let mut config: Config =
            format!("postgres://{login}{place}?{}", others.join("&")).parse().map_err(without_prefix)?;
        ensure!(!config.get_hosts().is_empty(), "it names no host, as in postgres://USER:PASSWORD@HOST/DATABASE");
        fill_defaults(&mut config);
        let (mode, check) = own.encryption()?;
        config.ssl_mode(mode);
        let tls = MakeRustlsConnect::new(tls::client_config(check, own.authorities_file())?);
        Ok(Self { config, tls, lease: own.lease.unwrap_or(DEFAULT_LEASE) })
    }
}

fn without_prefix(error: tokio_postgres::Error) -> anyhow::Error {
    error.into_source().map_or_else(|| anyhow!("it cannot be parsed"), |cause| anyhow!(cause))
}

fn fill_defaults(config: &mut Config) {
    if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
        config.password(password);
    }
    if config.get_application_name().is_none() {
        config.application_name("mantou");
    }
    if config.get_connect_timeout().is_none() {
        config.connect_timeout(DEFAULT_CONNECT_TIMEOUT);
    }
    // Of several hosts, the primary is the one that is wanted.
    if config.get_hosts().len() > 1 && config.get_target_session_attrs() == TargetSessionAttrs::Any {
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
    }
}

impl OwnParameters {
    /// Takes `KEY=VALUE` if it is one of these.
    fn take(&mut self, parameter: &str) -> anyhow::Result<bool> {
        let (key, value) = parameter.split_once('=').unwrap_or((parameter, ""));
        let value = percent_encoding::percent_decode_str(value).decode_utf8_lossy();
        match key {
            "sslmode" => self.sslmode = Some(value.into()),
            "sslrootcert" => self.sslrootcert = Some(value.into()),
            "lease" => {
                let lease = humantime::parse_duration(&value).context("`lease` takes a time, such as 5s")?;
                ensure!((SHORTEST_LEASE..=LONGEST_LEASE).contains(&lease), "`lease` must be from 500ms to 1h");
                self.lease = Some(lease);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn authorities_file(&self) -> Option<&Path> {
        self.sslrootcert.as_deref().filter(|&name| name != SYSTEM_AUTHORITIES).map(Path::new)
    }

    fn encryption(&self) -> anyhow::Result<(SslMode, Check)> {
        let has_file = self.authorities_file().is_some();
        let asks_for_system = self.sslrootcert.is_some() && !has_file;
        let mode = self.sslmode.as_deref().unwrap_or(if asks_for_system { "verify-full" } else { "prefer" });
        // Those authorities sign for anybody, so their word is worth nothing without the name.
        ensure!(
            has_file || mode == "verify-full" || !(asks_for_system || mode == "verify-ca"),
            "the system's authorities need `sslmode=verify-full`; for another mode, name a file in `sslrootcert`"
        );
        let implied = if has_file { Check::Issuer } else { Check::Nothing };
        Ok(match mode {
            "disable" => (SslMode::Disable, Check::Nothing),
            "allow" | "prefer" => (SslMode::Prefer, implied),
            "require" => (SslMode::Require, implied),
            "verify-ca" => (SslMode::Require, Check::Issuer),
            "verify-full" => (SslMode::Require, Check::IssuerAndName),
            _ => bail!("`sslmode` must be disable, prefer, require, verify-ca or verify-full"),
        })
    }
}

impl fmt::Display for Database {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ports = self.config.get_ports();
        let hosts = self.config.get_hosts().iter().enumerate().map(|(index, host)| {
            let port = ports.get(index).or(ports.first()).unwrap_or(&5432);
            match host {
                Host::Tcp(name) if name.contains(':') => format!("[{name}]:{port}"),
                Host::Tcp(name) => format!("{name}:{port}"),
                Host::Unix(folder) => format!("{}:{port}", folder.display()),
            }
        });
        let user = self.config.get_user().map(|user| format!("{user}@")).unwrap_or_default();
        let name = self.config.get_dbname().unwrap_or_default();
        write!(formatter, "postgres://{user}{}/{name}", hosts.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_prints_without_its_password() {
        for (url, printed) in [
            ("postgres://ann:hunter2@db/shop", "postgres://ann@db:5432/shop"),
            ("postgresql://ann:hun?t/er2@a:1,[::1]:2/shop?lease=5s", "postgres://ann@a:1,[::1]:2/shop"),
            ("postgres://db/shop?sslmode=require&password=hunter2&user=ann", "postgres://ann@db:5432/shop"),
        ] {
            assert_eq!(Database::parse(url).unwrap().to_string(), printed);
        }
    }

    #[test]
    fn a_wrong_url_is_explained_without_its_password() {
        for (url, cause) in [
            ("postgres://ann:a@hunter2@db/shop", "%40"),
            ("postgres://db/shop?password=a@hunter2", "%40"),
            ("postgres://db/shop?user=ann@shop&password=hunter2", "%40"),
            ("postgres://ann:hunter2/shop", "port"),
            ("postgres://ann:hunter2@/shop", "no host"),
            ("postgres://ann:hunter2@db/shop?sslmode=yes", "sslmode"),
            ("postgres://ann:hunter2@db/shop?lease=1ms", "500ms"),
            ("postgres://ann:hunter2@db/shop?colour=red", "colour"),
        ] {
            let message = format!("{:#}", Database::parse(url).err().unwrap());
            assert!(message.contains(cause) && !message.contains("hunter2"), "{url}: {message}");
        }
    }
}
