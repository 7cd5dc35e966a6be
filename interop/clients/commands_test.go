package clients_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/kauri/kauri/record"
)

// console drives kafka-console-producer.sh and kafka-console-consumer.sh.
type console struct{}

func (console) produce(t testing.TB, addr, topic string, codec record.Codec, records []record.Record) {
	t.Helper()
	var input strings.Builder
	for _, r := range records {
		fmt.Fprintf(&input, "%s\t%s\t%s\n", strings.Join(headerPairs(r, ":"), ","), r.Key, r.Value)
	}
	out := jvm(t).ToolWithInput(t, input.String(), "org.apache.kafka.tools.ConsoleProducer",
		"--bootstrap-server", addr, "--topic", topic, "--compression-codec", codec.String(),
		"--property", "parse.key=true", "--property", "parse.headers=true")
	if out.Status != 0 {
		t.Fatalf("the console producer ended with status %d: %s", out.Status, out.Stderr)
	}
}

func (console) consume(t testing.TB, from source, count int) []record.Record {
	t.Helper()
	args := []string{
		"--bootstrap-server", from.addr, "--topic", from.topic, "--isolation-level", from.isolation(),
		"--max-messages", strconv.Itoa(count), "--timeout-ms", fmt.Sprint(patience.Milliseconds()),
		"--consumer-property", "fetch.max.wait.ms=50",
		"--property", "print.timestamp=true", "--property", "print.offset=true",
		"--property", "print.headers=true", "--property", "print.key=true",
	}
	if from.group == "" {
		args = append(args, "--partition", "0", "--offset", fmt.Sprint(from.offset))
	} else {
		args = append(args, "--group", from.group, "--from-beginning")
	}
	out := jvm(t).Tool(t, "org.apache.kafka.tools.consumer.ConsoleConsumer", args...)
	if out.Status != 0 {
		t.Fatalf("the console consumer ended with status %d: %s", out.Status, out.Stderr)
	}
	return parseLines(t, out.Stdout, ":")
}

type kcat struct{}

func (k kcat) produce(t testing.TB, addr, topic string, codec record.Codec, records []record.Record) {
	t.Helper()
	args := []string{"-P", "-t", topic, "-p", "0", "-K", "\t", "-X", "compression.codec=" + codec.String()}
	for _, pair := range headerPairs(records[0], "=") {
		args = append(args, "-H", pair)
	}
	var input strings.Builder
	for _, r := range records {
		fmt.Fprintf(&input, "%s\t%s\n", r.Key, r.Value)
	}
	k.run(t, addr, input.String(), args...)
}

func (k kcat) consume(t testing.TB, from source, count int) []record.Record {
	t.Helper()
	args := []string{
		"-c", strconv.Itoa(count), "-f", `CreateTime:%T\tOffset:%o\t%h\t%k\t%s\n`,
		"-X", "isolation.level=" + from.isolation(), "-X", "check.crcs=true", "-X", "fetch.wait.max.ms=50",
	}
	if from.group == "" {
		args = append(args, "-C", "-t", from.topic, "-p", "0", "-o", fmt.Sprint(from.offset))
	} else {
		args = append(args, "-X", "auto.offset.reset=earliest", "-G", from.group, from.topic)
	}
	return parseLines(t, k.run(t, from.addr, "", args...), "=")
}

func (kcat) run(t testing.TB, addr, input string, args ...string) string {
	t.Helper()
	// -F keeps the user's own settings out.
	args = append([]string{"-F", os.DevNull, "-b", addr}, args...)
	cmd := exec.CommandContext(bounded(t), need(t, "kcat", "the package kcat, with apt-get or brew"), args...)
	var log bytes.Buffer
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &log
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v, after %d lines\n%s", cmd, err, bytes.Count(output, []byte("\n")), &log)
	}
	return string(output)
}

func headerPairs(r record.Record, separator string) (pairs []string) {
	for _, h := range r.Headers {
		pairs = append(pairs, h.Key+separator+string(h.Value))
	}
	return pairs
}

// parseLines reads the console consumer's format: time, offset, headers, key
// and value, parted by tabs.
func parseLines(t testing.TB, output, headerSeparator string) (records []record.Record) {
	t.Helper()
	for line := range strings.Lines(output) {
		fields := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
		var r record.Record
		var millis int64
		if _, err := fmt.Sscanf(line, "CreateTime:%d\tOffset:%d", &millis, &r.Offset); err != nil || len(fields) != 5 {
			t.Fatalf("this line is no record: %.200q", line)
		}
		r.Timestamp, r.Key, r.Value = time.UnixMilli(millis), []byte(fields[3]), []byte(fields[4])
		for pair := range strings.SplitSeq(fields[2], ",") {
			if key, value, ok := strings.Cut(pair, headerSeparator); ok {
				r.Headers = append(r.Headers, record.Header{Key: key, Value: []byte(value)})
			}
		}
		records = append(records, r)
	}
	return records
}
