package wire

import (
	"bufio"
	"bytes"
	"math/rand/v2"
	"net"
	"reflect"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	_ "github.com/kauri/kauri/internal/testing/seeded"
)

func TestAProduceReadInSlabsIsTheOneThatWasSent(t *testing.T) {
	noise := make([]byte, 5<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	server := NewServer(Config{MaxBytesInFlight: 1 << 30})
	defer server.Close()
	sizes := rapid.OneOf(rapid.IntRange(0, 100), rapid.IntRange(30<<10, 70<<10), rapid.SampledFrom([]int{1_000_012, slabBytes, 4 << 20}))
	rapid.Check(t, func(t *rapid.T) {
		sent := &kmsg.ProduceRequest{Version: rapid.Int16Range(7, 13).Draw(t, "version")}
		for range rapid.IntRange(0, 3).Draw(t, "topics") {
			topic := kmsg.ProduceRequestTopic{Topic: strings.Repeat("t", min(sizes.Draw(t, "name"), 32767))}
			for i, size := range rapid.SliceOfN(sizes, 0, 4).Draw(t, "batches") {
				topic.Partitions = append(topic.Partitions, kmsg.ProduceRequestTopicPartition{Partition: int32(i), Records: noise[i:][:size]})
			}
			topic.UnknownTags.Set(1, noise[:sizes.Draw(t, "tag")])
			sent.Topics = append(sent.Topics, topic)
		}
		data := append(new(kmsg.RequestFormatter).AppendRequest(nil, sent, 1), noise[:sizes.Draw(t, "trailing")]...)
		h := parseHead(data)
		h.size = len(data) - headBytes
		want, _, wantErr := decode(h, data[headBytes:])

		pipe, _ := net.Pipe()
		defer pipe.Close()
		c := &conn{socket: socket{Conn: pipe, server: server}, in: bufio.NewReader(bytes.NewReader(data[headBytes:]))}
		j := &job{head: h}
		f, start := c.openFrame(j)
		defer f.recycle()
		defer c.give(j.held)
		got, _, err := decodeFrom(h, start, f)
		if err != nil || wantErr != nil || f.left != 0 || !reflect.DeepEqual(got, want) {
			t.Fatalf("%v, %v, and %d bytes are left", err, wantErr, f.left)
		}
	})
}
