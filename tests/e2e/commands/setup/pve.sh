#!/bin/sh
# Stands in for pvesh and pveum. $PVE holds the cluster's state, and $HOST is the host it runs on.
set -eu
PATH=/usr/bin:/bin
line="${0##*/} $*"
cd "$PVE"
echo "$line" >>log
touch roles users tokens acl stale

die() {
    echo "$1" >&2
    exit 255
}
# Prints a file of one JSON object a line as an array.
rows() { echo "[$(paste -sd, "$1")]"; }
has() { grep -qF "\"$2\"" "$1"; }
drop() { sed -i "/\"$2\"/d" "$1"; }
drop_entry() { sed -i "\|\"$1\",\"ugid\":\"$2\",\"roleid\":\"$3\"|d" acl; }
store_role() {
    for privilege in $(echo "$2" | tr , ' '); do
        grep -qxF "$privilege" privileges || die "invalid privilege '$privilege'"
    done
    drop roles "$1"
    echo "{\"roleid\":\"$1\",\"special\":0,\"privs\":\"$(echo "$2" | tr , '\n' | sort -u | paste -sd,)\"}" >>roles
}

if [ -e fail ] && echo "$line" | grep -qFf fail; then
    for _ in 1 2 3 4 5 6 7 8 9; do echo "trying to acquire cfs lock 'file-user_cfg' ..." >&2; done
    die "cfs-lock 'file-user_cfg' error: no quorum!"
fi

# The ACL entries of a removed token stay, and are warned of until the file is next written.
sed "s/.*/user config - ignore invalid acl token '&'/" stale >&2
case "$line" in *" get "* | *" list "*) ;; *) : >stale ;; esac

# Padding, so that every pattern below can name the first five arguments.
set -- "$@" "" "" "" "" ""
case "$line" in
"pvesh get /cluster/status --output-format json") cat "status-$HOST" ;;
"pvesh get /"*" --output-format json") cat "$(echo "$2" | tr / -| cut -c2-)" ;;
"pveum role list --output-format json") rows roles ;;
"pveum user list --output-format json") rows users ;;
"pveum acl list --output-format json") rows acl ;;
"pveum role add $3 --privs "*)
    has roles "$3" && die "role '$3' already exists"
    store_role "$3" "$5"
    ;;
"pveum role modify $3 --append 1 --privs "*)
    store_role "$3" "$(grep -F "\"$3\"" roles | cut -d'"' -f10),$7"
    ;;
"pveum role modify $3 --privs "*) store_role "$3" "$5" ;;
"pveum user add $3")
    has users "$3" && die "user '$3' already exists"
    echo "{\"userid\":\"$3\",\"enable\":1,\"expire\":0}" >>users
    ;;
"pveum user token list $4 --output-format json")
    has users "$4" || die "no such user ('$4')"
    rows tokens
    ;;
"pveum user token add $4 $5 --privsep 1 --output-format json")
    has users "$4" || die "no such user ('$4')"
    has tokens "$5" && die "tokenid: Token already exists."
    echo "{\"tokenid\":\"$5\",\"privsep\":1,\"expire\":0}" >>tokens
    if [ -e obstacle ]; then mkdir "$(cat obstacle)" && rm obstacle; fi
    cat /proc/sys/kernel/random/uuid >"secret-$5"
    echo "{\"full-tokenid\":\"$4!$5\",\"info\":{\"privsep\":\"1\"},\"value\":\"$(cat "secret-$5")\"}"
    ;;
"pveum user token remove $4 $5")
    has tokens "$5" || die "no such token '$5'"
    drop tokens "$5"
    has acl "$4!$5" && echo "$4!$5" >>stale
    drop acl "$4!$5"
    ;;
"pveum acl modify $3 --users $5 --roles "* | "pveum acl modify $3 --tokens $5 --roles "*)
    [ "$7" = NoAccess ] || has roles "$7" || die "role '$7' does not exist"
    has "${4#--}" "${5#*!}" || die "'$5' does not exist"
    [ -z "$8" ] || [ "$8" = --propagate ] || die "unknown option"
    drop_entry "$3" "$5" "$7"
    echo "{\"path\":\"$3\",\"ugid\":\"$5\",\"roleid\":\"$7\",\"propagate\":${9:-1}}" >>acl
    ;;
"pveum acl delete $3 --tokens $5 --roles "*)
    has tokens "${5#*!}" || die "no such token '${5#*!}'"
    drop_entry "$3" "$5" "$7"
    ;;
*) die "unknown command or option" ;;
esac
