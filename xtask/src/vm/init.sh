#!/busybox sh
# The guest's first process. Any failure ends it, and the kernel then panics.
set -e
/busybox mkdir /bin
/busybox --install -s /bin
for module in /modules/*; do insmod "$module"; done

# The guest sees the host's files, and keeps whatever it writes to them in memory.
mkdir /host /changes /guest
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
mount -t tmpfs changes /changes
mkdir /changes/upper /changes/work
mount -t overlay -o lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work root /guest
mount -t proc proc /guest/proc
mount -t sysfs sys /guest/sys
mount -t cgroup2 cgroup /guest/sys/fs/cgroup
mount -t devtmpfs dev /guest/dev
mkdir /guest/dev/pts /guest/dev/shm
mount -t devpts pts /guest/dev/pts
mount -t tmpfs shm /guest/dev/shm
mount -t tmpfs run /guest/run
ip link set lo up

cp /busybox /job.sh /guest/run
exec switch_root /guest /run/busybox sh -c '
  /bin/sh /run/job.sh
  echo "guest ended: status $?"
  /run/busybox reboot -f'
