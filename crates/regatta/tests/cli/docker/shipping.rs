//! Relative paths on a host that does not share this machine's files.

use std::fs;
use std::path::PathBuf;

use super::site::Site;

impl Site {
    pub fn remote() -> Self {
        let mut site = Self::on(&[2]);
        site.urls = vec!["ssh://box-2".to_owned()];
        site
    }
}

/// The lab's hosts have the machine's own `/var/lib`.
struct DataFolder(PathBuf);

impl Drop for DataFolder {
    fn drop(&mut self) {
        drop(fs::remove_dir_all(&self.0));
    }
}

#[test]
fn read_only_files_travel_with_the_revision_and_writable_folders_stay_on_the_host() {
    let project = "\
services:
  web:
    image: lab/web:1
    volumes: ['${PWD}/site:/site:ro', './web.conf:/etc/web.conf', './data:/data']
  backup:
    image: lab/web:1
    volumes: ['./data:/data:ro']
";
    let site = Site::remote();
    let data = DataFolder(PathBuf::from("/var/lib/regatta").join(site.app()));
    site.scene.write("site/deep/page", "one");
    site.scene.write("web.conf", "conf");
    site.scene.write("data/local", "");
    let project = &project.replace("${PWD}", site.scene.folder().to_str().unwrap());
    site.apply(project).says("./data is writable");
    assert_eq!(site.output_in("NS-web-1", "cat /etc/web.conf"), "conf");
    site.output_in("NS-web-1", "touch /data/written");
    assert!(data.0.join("data/written").exists());
    assert_eq!(site.output_in("NS-backup-1", "ls /data"), "written\n");

    site.output_in("NS-web-1", "cp /site/deep/page /etc/web.conf");
    site.scene.write("site/deep/page", "two");
    let shipped = || site.output_in("NS-web-1", "cat /site/deep/page /etc/web.conf");
    assert_eq!(shipped(), "oneone");
    site.apply(project);
    assert_eq!(shipped(), "twoone");

    site.regatta("rollback --yes").succeeds();
    assert_eq!(shipped(), "oneone");
    assert_eq!(site.output_in("NS-web-1", "ls /data"), "written\n");

    site.refuses(&project.replace("./data:/data'", "./data:/data:ro'"))
        .says("would be a copy of the local folder");
}

#[test]
fn an_adopted_service_keeps_the_folders_that_compose_gave_it() {
    let project = "services:\n  db: {image: 'lab/web:1', volumes: ['./data:/data', '.:/all']}\n";
    let site = Site::remote();
    site.compose(project);
    site.docker("compose -p NS up --detach").succeeds();
    site.output_in("NS-db-1", "touch /data/rows");

    // As from CI, where the checkout is somewhere else.
    site.scene.write("checkout/compose.yaml", project);
    site.apply_with(project, "checkout").says("adopted");
    assert_eq!(site.output_in("NS-db-1", "ls /data"), "rows\n");
    assert_eq!(site.output_in("NS-db-1", "ls /all/data"), "rows\n");
}
