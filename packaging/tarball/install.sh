#!/bin/sh
# Usage: [PREFIX=/usr/local] [DESTDIR=] ./install.sh
# Installs or upgrades lockmon. It keeps a configuration that is there, and starts nothing.
set -eu
umask 022
prefix=${PREFIX:-/usr/local}
root=${DESTDIR:-}
case $prefix in
    *[!A-Za-z0-9_./+-]* | [!/]*)
        echo "install.sh: PREFIX goes into the unit; give a whole path of letters, digits and _./+-" >&2
        exit 2
        ;;
esac
case $root in "" | /*) ;; *) root=$PWD/$root ;; esac
cd "$(dirname "$0")"

# `install` replaces a file rather than writing into it, so a running monitor is undisturbed.
install -D -m 755 bin/monitor "$root$prefix/bin/monitor"
find lib share -type f | while read -r file; do
    install -D -m 644 "$file" "$root$prefix/$file"
done
for file in lib/systemd/system/lockmon.service share/lockmon/unkillable-step; do
    sed -i "s|/usr/bin/monitor|$prefix/bin/monitor|" "$root$prefix/$file"
done
chmod 755 "$root$prefix/share/lockmon/unkillable-step"
find etc -type f | while read -r file; do
    if [ -e "$root/$file" ]; then
        echo "Kept $root/$file."
    else
        install -D -m 644 "$file" "$root/$file"
    fi
done
echo "Installed $root$prefix/bin/monitor. To start or restart the daemon:"
echo "  systemctl daemon-reload"
echo "  systemctl enable $prefix/lib/systemd/system/lockmon.service"
echo "  systemctl restart lockmon"
