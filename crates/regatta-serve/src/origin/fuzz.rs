//! No address and no tag makes its parser panic or hang.

use regatta_fuzz::mutate;

use super::address::Address;
use super::tags::Version;

#[test]
fn an_address_reads_back_without_its_login() {
    let valid = [
        "https://me:s%2Fesame@git.example.com:8443/acme/shop.git",
        "ssh://git@[2001:db8::1]:22/acme/shop",
        "git@example.com:acme/shop.git",
        "file:///srv/shop",
    ];
    mutate(&valid, |text| {
        let Ok(address) = Address::parse(text) else {
            return;
        };
        let shown = address.to_string();
        assert!(!shown.starts_with('-') && !address.name().contains('/'));
        let again = Address::parse(&shown).unwrap();
        assert!(again.login.is_none());
        assert_eq!(again.to_string(), shown);
    });
}

#[test]
fn only_the_same_tag_has_the_same_version() {
    let valid = ["v1.10.0", "shop/k8s-v1.2.3-rc.10+build5"];
    mutate(&valid, |tag| {
        for other in valid {
            assert_eq!(
                Version::of(tag).cmp(&Version::of(other)).is_eq(),
                tag == other
            );
        }
    });
}
