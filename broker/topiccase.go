package broker

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/records"
)

// checkCase is for a file system that ignores case, as macOS's and Windows's do by default.
// Two topics whose names differ only in that would share their directories. It asks the
// metadata, since this node may have no partition of the other topic yet.
func checkCase(image *metadata.Image, name string) error {
	for _, own := range []string{metadata.MetadataTopic, records.OffsetsTopic, records.TransactionsTopic} {
		if differsInCase(name, own) {
			return errCase(name, own)
		}
	}
	for topic := range image.Topics() {
		if differsInCase(name, topic.Name) {
			return errCase(name, topic.Name)
		}
	}
	return nil
}

func differsInCase(a, b string) bool { return len(a) == len(b) && a != b && strings.EqualFold(a, b) }

func errCase(name, other string) error {
	return kerrors.Refuse(kerr.InvalidTopicException, "%s differs from the topic %s only in case, which the broker's file system ignores", name, other)
}
