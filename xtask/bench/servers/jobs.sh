# The work that is not a server's. Each function prints one line.
cd /data

# 100 durable commits, then a bulk load, an index and a scan.
sqlite() {
    rm -f bench.db
    {
        echo 'CREATE TABLE t(n INTEGER, text TEXT);'
        for n in $(seq 100); do echo "INSERT INTO t VALUES($n, '');"; done
        echo "INSERT INTO t SELECT value, printf('%0100d', value * 7919 % 10007) FROM generate_series(1, 5000);
              CREATE INDEX by_text ON t(text);
              SELECT count(*), sum(n), count(DISTINCT text) FROM t;"
    } | sqlite3 bench.db
}

verified_writes() {
    fio --minimal --name=bench --rw=randwrite --overwrite=1 --invalidate=0 --verify=crc32c "$@"
}

long_pipeline() {
    seq 1000000 | tr 0-9 a-j | cat | wc -c
}

short_pipelines() {
    for n in $(seq 10); do echo $n | cat | tr 0-9 a-j; done | wc -c
}
