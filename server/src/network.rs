//! Which addresses count as one client's.

use std::net::{IpAddr, Ipv6Addr};

/// One IPv6 host has a whole /64 to pick addresses from.
pub(crate) fn network_of(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) if !address.is_loopback() => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}
