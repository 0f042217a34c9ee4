#!/busybox sh
# Boots systemd on the host's files, read-only, with the units that the test has written and no others.
set -e
/busybox mount -t devtmpfs dev /dev
exec </dev/null >/dev/console 2>&1
for module in /modules/*.ko; do /busybox insmod "$module"; done
options=trans=virtio,version=9p2000.L,msize=512000,access=any,cache=loose,ro
/busybox mount -t 9p -o $options host /root
/busybox mount -t tmpfs -o mode=755 run /root/run
/busybox mount --move /dev /root/dev
/busybox mkdir /root/run/test
/busybox mount -t 9p -o $options test /root/run/test
export SYSTEMD_UNIT_PATH=/run/test/units SYSTEMD_GENERATOR_PATH=/nonexistent
exec /busybox switch_root /root /lib/systemd/systemd --unit=places.service --show-status=no --log-target=console --log-level=warning
