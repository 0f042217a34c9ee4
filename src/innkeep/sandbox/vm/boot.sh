#!/busybox sh
# The guest kernel runs this first. It finds the link and the shared root, and leaves the rest to the supervisor.
set -e
/busybox mount -t devtmpfs dev /dev
exec </dev/null >/dev/console 2>&1
for module in /modules/*.ko; do
    [ ! -e "$module" ] || /busybox insmod "$module"
done
/busybox mkdir /dev/pts /dev/shm
/busybox ln -s /proc/self/fd /dev/fd
/busybox ln -s fd/0 /dev/stdin
/busybox ln -s fd/1 /dev/stdout
/busybox ln -s fd/2 /dev/stderr
/busybox mount -t cgroup2 cgroup /cgroup
/busybox mount -t 9p -o ro,trans=virtio,version=9p2000.L,msize=512000,access=any,cache=loose system /root
/busybox mount -t proc proc /root/proc
until [ -e /dev/vport*p1 ]; do /busybox usleep 10000; done
set -- /dev/vport*p1
exec 3<>"$1" 4</cgroup
exec /busybox switch_root /root /venv/bin/python -I -S -B /run/innkeep-vm/supervise.py
