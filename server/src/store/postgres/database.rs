//! A `postgres://` URL, read as libpq reads it. Nothing here ever prints the password.

use super::parameters::{Environment, Parameters};
use super::{password_file, tls::TlsOptions};
use anyhow::{Context, anyhow, bail, ensure};
use std::sync::{Arc, OnceLock};
use std::{fmt, path::Path, time::Duration};
use tokio_postgres::config::{Config, Host, SslMode, TargetSessionAttrs};

const DEFAULT_LEASE: Duration = Duration::from_secs(2);
const SHORTEST_LEASE: Duration = Duration::from_millis(500);
const LONGEST_LEASE: Duration = Duration::from_secs(3600);
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const DEFAULT_PORT: u16 = 5432;
const WRONG_URL: &str = "the PostgreSQL URL is wrong";

/// libpq's parameters that make no difference here. An encrypted key is refused when it is read.
const WITHOUT_EFFECT: [&str; 6] =
    ["client_encoding", "gssdelegation", "gsslib", "krbsrvname", "sslcompression", "sslpassword"];

/// Where a PostgreSQL store is, and how to log in. It prints without the password.
#[derive(Clone)]
pub struct Database {
    pub(super) config: Config,
    pub(super) tls: TlsOptions,
    /// How long a master may go without renewing its lease.
    pub(super) lease: Duration,
    /// Where the first connection found the store's tables. Clones share it, and all later connections keep to it.
    pub(super) search_path: Arc<OnceLock<String>>,
}

impl Database {
    /// Reads a URL. What it leaves out comes from libpq's variables and files.
    pub fn parse(url: &str) -> anyhow::Result<Self> {
        Self::parse_in(url, &|name| std::env::var_os(name))
    }

    fn parse_in(url: &str, environment: Environment<'_>) -> anyhow::Result<Self> {
        let parameters = Parameters::gather(url.trim(), environment).context(WRONG_URL)?;
        let blame = match parameters.variables.join(", ") {
            variables if variables.is_empty() => WRONG_URL.into(),
            variables => format!("{WRONG_URL}, or what it takes from {variables}"),
        };
        Self::from_parameters(parameters).context(blame)
    }

    fn from_parameters(mut parameters: Parameters) -> anyhow::Result<Self> {
        refuse_unenforceable(&mut parameters)?;
        let lease = parameters.take("lease").map_or(Ok(DEFAULT_LEASE), |text| parse_lease(&text))?;
        let mut tls = TlsOptions::take_from(&mut parameters)?;
        let password = parameters.take_bytes("password");
        let password_file = parameters.take_file("passfile", ".pgpass");
        let mut config = driver_config(parameters)?;
        if let Some(password) = password.or_else(|| Some(password_in(&password_file?, &config)?.into())) {
            config.password(password);
        }
        // As in libpq, a Unix socket is never encrypted.
        let is_local =
            config.get_hostaddrs().is_empty() && config.get_hosts().iter().all(|it| matches!(it, Host::Unix(_)));
        if is_local || tls.mode == SslMode::Disable {
            tls.disable();
        }
        config.ssl_mode(tls.mode);
        // A file that cannot be read is a mistake to report now.
        tls.connector()?;
        Ok(Self { config, tls, lease, search_path: Arc::default() })
    }
}

/// A demand for security that the driver cannot meet must not be ignored.
fn refuse_unenforceable(parameters: &mut Parameters) -> anyhow::Result<()> {
    if parameters.take("require_auth").is_some() {
        bail!("`require_auth` is not supported; `channel_binding=require` insists on SCRAM over TLS");
    }
    ensure!(parameters.take("requirepeer").is_none(), "`requirepeer` is not supported");
    let gssencmode = parameters.take("gssencmode");
    ensure!(
        matches!(gssencmode.as_deref(), None | Some("disable" | "prefer")),
        "`gssencmode` must be disable or prefer"
    );
    Ok(())
}

fn parse_lease(text: &str) -> anyhow::Result<Duration> {
    let lease = humantime::parse_duration(text).context("`lease` takes a time, such as 5s")?;
    ensure!((SHORTEST_LEASE..=LONGEST_LEASE).contains(&lease), "`lease` must be from 500ms to 1h");
    Ok(lease)
}

/// Hands the remaining parameters to `tokio_postgres`, which refuses those that it does not know.
fn driver_config(mut parameters: Parameters) -> anyhow::Result<Config> {
    for key in WITHOUT_EFFECT {
        parameters.take(key);
    }
    for (libpq_key, driver_key) in
        [("fallback_application_name", "application_name"), ("keepalives_count", "keepalives_retries")]
    {
        if let Some(value) = parameters.take(libpq_key) {
            parameters.set_default(driver_key, &value);
        }
    }
    parameters.set_default("application_name", "mantou");
    if let Some(wanted) = parameters.take("target_session_attrs") {
        parameters.set_default("target_session_attrs", if wanted == "primary" { "read-write" } else { &wanted });
    }
    let mut config: Config = parameters.to_connection_string().parse().map_err(without_prefix)?;
    if config.get_hosts().is_empty() {
        // The driver starts TLS only with a host's name.
        for address in config.get_hostaddrs().to_vec() {
            config.host(address.to_string());
        }
    }
    ensure!(!config.get_hosts().is_empty(), "it names no host, as in postgres://USER:PASSWORD@HOST/DATABASE");
    if config.get_connect_timeout().is_none() {
        config.connect_timeout(DEFAULT_CONNECT_TIMEOUT);
    }
    // Of several hosts, the primary is the one that is wanted.
    if config.get_hosts().len() > 1 && config.get_target_session_attrs() == TargetSessionAttrs::Any {
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
    }
    Ok(config)
}

fn without_prefix(error: tokio_postgres::Error) -> anyhow::Error {
    error.into_source().map_or_else(|| anyhow!("it cannot be parsed"), |cause| anyhow!(cause))
}

fn addresses(config: &Config) -> impl Iterator<Item = (&Host, u16)> {
    let ports = config.get_ports();
    let port = |index| ports.get(index).or(ports.first()).copied().unwrap_or(DEFAULT_PORT);
    config.get_hosts().iter().enumerate().map(move |(index, host)| (host, port(index)))
}

/// The driver has one password for all hosts, so this is that of the first host that has one.
fn password_in(file: &Path, config: &Config) -> Option<String> {
    let user = config.get_user().map(String::from).or_else(|| whoami::username().ok())?;
    let dbname = config.get_dbname().unwrap_or(&user);
    addresses(config).find_map(|(host, port)| {
        let look_up = |host: &str| password_file::look_up(file, [host, &port.to_string(), dbname, &user]);
        match host {
            Host::Tcp(name) => look_up(name),
            Host::Unix(folder) => look_up(&folder.to_string_lossy()).or_else(|| look_up("localhost")),
        }
    })
}

impl fmt::Display for Database {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts = addresses(&self.config).map(|(host, port)| match host {
            Host::Tcp(name) if name.contains(':') => format!("[{name}]:{port}"),
            Host::Tcp(name) => format!("{name}:{port}"),
            Host::Unix(folder) => format!("{}:{port}", folder.display()),
        });
        let user = self.config.get_user().map(|user| format!("{user}@")).unwrap_or_default();
        let name = self.config.get_dbname().unwrap_or_default();
        write!(formatter, "postgres://{user}{}/{name}", hosts.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str, variables: &[(&str, &str)]) -> anyhow::Result<Database> {
        Database::parse_in(url, &|name| variables.iter().find(|(it, _)| *it == name).map(|(_, value)| value.into()))
    }

    #[test]
    fn the_url_beats_the_service_file_which_beats_the_variables() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "[other]\nport=1\n\n[shop]\n# the till's\nhost=served\ndbname=it's\n[last]\nuser=x")
            .unwrap();
        let service_file = ("PGSERVICEFILE", file.path().to_str().unwrap());
        let variables = [("PGHOST", "env"), ("PGPORT", "7"), ("PGUSER", "eve"), ("PGDATABASE", "db"), service_file];
        for (url, printed) in [
            ("postgres://", "postgres://eve@env:7/db"),
            ("postgres://ann@own", "postgres://ann@own:7/db"),
            ("postgres://a,b:2/shop", "postgres://eve@a:5432,b:2/shop"),
            ("postgres://%2Frun%2Fpg/shop?port=9", "postgres://eve@/run/pg:9/shop"),
            ("postgres://?service=shop", "postgres://eve@served:7/it's"),
            ("postgres://own?service=shop", "postgres://eve@own:7/it's"),
        ] {
            assert_eq!(parse(url, &variables).unwrap().to_string(), printed);
        }
    }

    #[test]
    fn a_variable_that_cannot_be_honoured_is_refused_by_name() {
        for variable in [
            ("PGSSLMODE", "verify_full"),
            ("PGREQUIREAUTH", "scram-sha-256"),
            ("PGREQUIREPEER", "postgres"),
            ("PGGSSENCMODE", "require"),
            ("PGSSLCERTMODE", "require"),
            ("PGSSLMAXPROTOCOLVERSION", "TLSv1.1"),
            ("PGSSLROOTCERT", "/no/such/file"),
        ] {
            let message = format!("{:#}", parse("postgres://db/shop", &[variable]).err().unwrap());
            assert!(message.contains(variable.0), "{message}");
        }
    }

    #[test]
    fn a_unix_socket_is_never_encrypted() {
        let variables = [("PGSSLMODE", "require")];
        let mode = |url| parse(url, &variables).unwrap().config.get_ssl_mode();
        assert_eq!(mode("postgres:///shop?host=/run/postgresql"), SslMode::Disable);
        assert_eq!(mode("postgres://db/shop"), SslMode::Require);
    }

    #[test]
    fn a_url_prints_without_its_password() {
        for (url, printed) in [
            ("postgres://ann:hunter2@db/shop", "postgres://ann@db:5432/shop"),
            ("postgresql://ann:hun?t/er2@a:1,[::1]:2/shop?lease=5s", "postgres://ann@a:1,[::1]:2/shop"),
            ("postgres://db/shop?sslmode=require&password=hunter2&user=ann", "postgres://ann@db:5432/shop"),
        ] {
            assert_eq!(parse(url, &[]).unwrap().to_string(), printed);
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
            ("postgres://db/shop?password=a&hunter2", "no ="),
            ("postgres://ann:hunter2@db/shop?service=absent", "absent"),
        ] {
            let message = format!("{:#}", parse(url, &[]).err().unwrap());
            assert!(message.contains(cause) && !message.contains("hunter2"), "{url}: {message}");
        }
    }
}
