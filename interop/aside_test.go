package interop_test

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

func TestKafkaIgnoresBytesSetAsideAndLogdumpReadsThem(t *testing.T) {
	p, log := create(t, suiteShape(), "aside", partition.Options{})
	p.records = appendBatch(t, log, suiteShape().workload().batch()[:1])
	markPath := filepath.Join(p.dir, "kauri.mark")
	trailingMark := readFile(t, markPath)
	for _, value := range []string{"rotten", "stranded"} {
		appendBatch(t, log, []record.Record{{Value: []byte(value)}})
	}
	check(t, log.Close())

	// This is what a power cut leaves if the mark's last writes were lost, and then rot.
	check(t, os.WriteFile(markPath, trailingMark, 0o600))
	segmentPath := files(t, p.dir, segment.LogExt)[0]
	check(t, os.WriteFile(segmentPath, bytes.Replace(readFile(t, segmentPath), []byte("rotten"), []byte("rottem"), 1), 0o600))
	check(t, open(t, p.dir, partition.Options{Logger: slog.New(slog.NewTextHandler(t.Output(), nil))}).Close())
	aside := files(t, p.dir, ".aside")
	if len(aside) != 1 {
		t.Fatalf("the files set aside are %v", aside)
	}
	saved := readFile(t, aside[0])

	asSegment := filepath.Join(t.TempDir(), segment.Name(1, segment.LogExt))
	check(t, os.WriteFile(asSegment, saved, 0o600))
	if printed := logdump(t, damaged, "records", "--skip-damaged", asSegment); !strings.Contains(printed, "stranded") {
		t.Errorf("logdump printed %q", printed)
	}

	broker := install(t, p)
	broker.ForceRecovery(t, p.topic)
	broker.Start(t)
	serves(t, broker, p)
	broker.Stop(t)
	if !bytes.Equal(readFile(t, filepath.Join(broker.Dir(p.topic), filepath.Base(aside[0]))), saved) {
		t.Error("Kafka changed or removed the file")
	}
	reopens(t, broker.Dir(p.topic), p)
}
