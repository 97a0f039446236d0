//! Single values as people write them: sizes, percentages, durations, addresses and secrets.

use mantou_core::pattern::{Pattern, PatternError};
use serde::{Deserialize, Deserializer, de};
use std::{
    fmt::{self, Display},
    net::{Ipv4Addr, SocketAddr, ToSocketAddrs},
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

/// A value that is read with [`FromStr`], whether the file has it in quotes or as a bare number.
#[derive(Clone, Copy, Debug)]
pub(super) struct Parsed<T>(pub T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) => text,
            toml::Value::Integer(number) => number.to_string(),
            toml::Value::Float(number) => number.to_string(),
            other => return Err(de::Error::custom(format!("expected text in quotes, not {}", other.type_str()))),
        };
        text.parse().map(Self).map_err(de::Error::custom)
    }
}

/// One of an enum's names. A value of another type, such as `true`, is a wrong name too, so the names are offered.
#[derive(Clone, Copy, Debug)]
pub(super) struct Choice<T>(pub T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Choice<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = match toml::Value::deserialize(deserializer)? {
            toml::Value::String(name) => name,
            other => other.to_string(),
        };
        T::deserialize(de::value::StringDeserializer::new(name)).map(Self)
    }
}

/// A path that no shell has seen, in which a leading `~` would be a folder of that name.
#[derive(Debug, Deserialize)]
#[serde(try_from = "PathBuf")]
pub(super) struct LiteralPath(pub PathBuf);

impl TryFrom<PathBuf> for LiteralPath {
    type Error = String;

    fn try_from(path: PathBuf) -> Result<Self, String> {
        if path.to_string_lossy().starts_with('~') {
            return Err(format!("{path:?} starts with `~`, which only a shell expands; write the full path"));
        }
        Ok(Self(path))
    }
}

impl AsRef<Path> for LiteralPath {
    fn as_ref(&self) -> &Path {
        &self.0
    }
}

/// A list of [`Parsed`] values. One alone needs no brackets.
#[derive(Clone, Debug)]
pub(super) struct List<T>(pub Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de, T: FromStr<Err: Display>> de::Visitor<'de> for List<T> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("text in quotes, or a list of such texts")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        Ok(Self(vec![text.parse().map_err(E::custom)?]))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(Parsed(item)) = items.next_element()? {
            self.0.push(item);
        }
        Ok(self)
    }
}

/// Reads a number of bytes such as `4096`, `100mb` or `1.5 GiB`.
pub fn parse_size(text: &str) -> Result<u64, String> {
    // Word processors and some keyboards put a no-break space before the unit.
    let size = text.replace(char::is_whitespace, " ").parse::<bytesize::ByteSize>();
    size.map(|size| size.0).map_err(|_| format!("{text:?} is not a size, such as \"100 MB\" or \"1.5 GiB\""))
}

/// A number of bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_size(text).map(Self)
    }
}

/// A whole number from 1 to 100, with or without its `%`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Percent(pub u8);

impl FromStr for Percent {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().trim_end_matches('%').trim_end().parse() {
            Ok(percent @ 1..=100) => Ok(Self(percent)),
            _ => Err(format!("{text:?} is not a whole percentage from \"1%\" to \"100%\"")),
        }
    }
}

/// A size, or a share of something whose size is known later.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Amount {
    Bytes(u64),
    Share(Percent),
}

impl Amount {
    /// In bytes. `whole` is asked only for a share.
    pub fn of<E>(self, whole: impl FnOnce() -> Result<u64, E>) -> Result<u64, E> {
        match self {
            Self::Bytes(bytes) => Ok(bytes),
            Self::Share(Percent(percent)) => Ok(whole()? / 100 * u64::from(percent)),
        }
    }
}

impl FromStr for Amount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(fraction) = text.trim().parse::<f64>().ok().filter(|it| 0.0 < *it && *it < 1.0) {
            let percent = (fraction * 100.0).round().max(1.0);
            return Err(format!("{text:?} is less than a byte; did you mean \"{percent}%\"?"));
        }
        if text.contains('%') { text.parse().map(Self::Share) } else { parse_size(text).map(Self::Bytes) }
    }
}

/// Reads a duration such as `500 ms`, `30s` or `1h 30min`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    // Lower case, because humantime would take `5M` for five months.
    humantime::parse_duration(text.trim().to_lowercase().as_str())
        .map_err(|_| format!("{text:?} is not a duration with its unit, such as \"500 ms\", \"30s\" or \"7 days\""))
}

/// A duration with its unit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Period(pub Duration);

impl Period {
    pub fn ms(self) -> u64 {
        self.0.as_millis().try_into().unwrap_or(u64::MAX)
    }
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_duration(text).map(Self)
    }
}

/// Where to listen: `host:port`, a port alone for loopback, or `off`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum BindAddress {
    At(SocketAddr),
    Off,
}

impl FromStr for BindAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("off") {
            return Ok(Self::Off);
        }
        if let Ok(port) = text.trim().parse::<u16>() {
            return Ok(Self::At((Ipv4Addr::LOCALHOST, port).into()));
        }
        let refuse = |cause: &dyn Display| format!("{text:?} is not an address, such as \"127.0.0.1:61613\": {cause}");
        let found = text.trim().to_socket_addrs().map_err(|error| refuse(&error))?;
        // `localhost` is often `::1` first, where clients that dial 127.0.0.1 would find nobody.
        found.min_by_key(SocketAddr::is_ipv6).map(Self::At).ok_or_else(|| refuse(&"the host is unknown"))
    }
}

/// A page's origin, spelled as browsers send it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Origin(pub String);

impl FromStr for Origin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bare = |url: &url::Url| url.has_host() && matches!(url.path(), "" | "/") && !text.contains('*');
        match url::Url::parse(text) {
            Ok(url) if bare(&url) => {
                Ok(Self(format!("{}://{}", url.scheme(), &url[url::Position::BeforeHost..url::Position::AfterPort])))
            }
            _ => Err(format!("{text:?} is not an origin, such as \"https://shop.example\", with no path or wildcard")),
        }
    }
}

/// A destination with wildcards.
#[derive(Clone, Debug)]
pub(super) struct Destinations(pub Pattern);

impl FromStr for Destinations {
    type Err = PatternError;

    fn from_str(text: &str) -> Result<Self, PatternError> {
        Pattern::parse(text).map(Self)
    }
}

impl List<Destinations> {
    pub fn patterns(self) -> Vec<Pattern> {
        self.0.into_iter().map(|Destinations(pattern)| pattern).collect()
    }
}

/// Text that must not be logged: its `Debug` form hides it.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    /// The text itself.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

/// A secret without the byte-order mark and the line ending that an editor or `echo` puts around it.
pub(crate) fn secret_line(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n'])
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl FromStr for Secret {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(text.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("(hidden)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_write_them() {
        for (text, bytes) in [
            ("1 gb", 1_000_000_000),
            ("100mb", 100_000_000),
            ("256 MiB", 256 << 20),
            (" 1.5\u{a0}KIB ", 1536),
            ("4096", 4096),
        ] {
            assert_eq!(text.parse(), Ok(Amount::Bytes(bytes)), "{text}");
        }
        assert_eq!("60 %".parse::<Amount>().unwrap().of(|| Ok::<_, ()>(1000)), Ok(600));
        for text in ["", "lots", "-1", "1,5 GB", "0%", "101%", "1 gigs"] {
            assert!(text.parse::<Amount>().unwrap_err().contains(&format!("{text:?}")), "{text}");
        }
    }

    #[test]
    fn a_duration_needs_its_unit() {
        for (text, ms) in [("500 ms", 500), ("1.5s", 1500), ("5M", 300_000), ("1h 30min", 5_400_000), ("0", 0)] {
            assert_eq!(text.parse().map(Period::ms), Ok(ms), "{text}");
        }
        assert!("30".parse::<Period>().is_err());
    }

    #[test]
    fn an_origin_is_spelled_as_browsers_send_it() {
        assert_eq!("HTTPS://Shop.Example:443/".parse(), Ok(Origin("https://shop.example".into())));
        assert_eq!("capacitor://localhost".parse(), Ok(Origin("capacitor://localhost".into())));
        for text in ["shop.example", "shop.example:80", "https://shop.example/app", "https://*.example"] {
            assert!(text.parse::<Origin>().is_err(), "{text}");
        }
    }
}
