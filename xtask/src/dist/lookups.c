/* Linked into the static binary, to keep glibc's lookups inside it.
 *
 * Even a static glibc loads the modules that /etc/nsswitch.conf names, such as `resolve` or `mdns4`. They bring
 * the system's own glibc into the process, which can crash it. `files` and `dns` are built in since glibc 2.34.
 */

#include <nss.h>

#if !__GLIBC_PREREQ(2, 34)
#error "a static build needs glibc 2.34 or later"
#endif

__attribute__((constructor)) static void use_only_built_in_lookups(void) {
    __nss_configure_lookup("hosts", "files dns");
    __nss_configure_lookup("passwd", "files");
}
