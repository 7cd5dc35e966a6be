package brokertest_test

import (
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/broker/brokertest"
	"github.com/kauri/kauri/internal/kafka/wire/wiretest"
)

// populate gives each list of a request two entries, and each string and partition a value of its own.
func populate(v reflect.Value, place int) {
	switch v.Kind() {
	case reflect.String:
		v.SetString(fmt.Sprint("name", place))
	case reflect.Int32, reflect.Int64:
		v.SetInt(int64(place))
	case reflect.Array: // an id
		v.Index(0).SetUint(uint64(place))
	case reflect.Slice:
		if v.Type().Elem().Kind() != reflect.Uint8 {
			v.Set(reflect.MakeSlice(v.Type(), 2, 2))
			populate(v.Index(0), 2*place)
			populate(v.Index(1), 2*place+1)
		}
	case reflect.Struct:
		if entry, ok := v.Addr().Interface().(interface{ Default() }); ok {
			entry.Default()
		}
		for field, value := range v.Fields() {
			switch {
			case field.Name == "Acks":
				value.SetInt(-1)
			case field.Name == "Topic" && value.Kind() == reflect.Pointer:
				value.Set(reflect.ValueOf(new(fmt.Sprint("name", place))))
			case field.IsExported() && (value.Kind() != reflect.Int32 || field.Name == "Partition"):
				populate(value, place)
			}
		}
	}
}

// placesOf returns a path for each entry that has the code, such as Topics[name2].Partitions[4].
func placesOf(v reflect.Value, path string, code int16) (places []string) {
	for field, value := range v.Fields() {
		if field.Name == "ErrorCode" && value.Int() == int64(code) {
			places = append(places, path)
		}
		if value.Kind() == reflect.Slice && value.Type().Elem().Kind() == reflect.Struct {
			for _, entry := range value.Seq2() {
				places = append(places, placesOf(entry, fmt.Sprintf("%s.%s[%s]", path, field.Name, nameOf(entry)), code)...)
			}
		}
	}
	return places
}

func nameOf(entry reflect.Value) string {
	if id := entry.FieldByName("TopicID"); id.IsValid() && !id.IsZero() {
		return fmt.Sprint("id", id.Index(0))
	}
	for _, name := range []string{"Topic", "Partition", "Group", "Key", "ResourceName", "TransactionalID", "User", "ProducerID"} {
		if field := reflect.Indirect(entry.FieldByName(name)); field.IsValid() {
			return fmt.Sprint(field)
		}
	}
	return ""
}

// Apart from Fetch and Metadata, the places in testdata/codes.txt are those of getErrorResponse in Kafka 4.1.1.
func TestFailPutsTheCodeWhereKafkaDoes(t *testing.T) {
	k := start(t, 1, brokertest.InMemory())
	c, code := k.raw(t), kerr.PolicyViolation.Code
	var table strings.Builder
	for _, api := range wiretest.Ask[*kmsg.ApiVersionsResponse](c, kmsg.NewPtrApiVersionsRequest()).ApiKeys {
		var last []string
		for version := api.MinVersion; version <= api.MaxVersion; version++ {
			request := kmsg.RequestForKey(api.ApiKey)
			populate(reflect.ValueOf(request).Elem(), 1)
			request.SetVersion(version)
			k.Fail(api.ApiKey, code, 1)
			response := wiretest.Ask[kmsg.Response](c, request)
			places := placesOf(reflect.ValueOf(response).Elem(), "top", code)
			if version == api.MinVersion || !slices.Equal(places, last) {
				line := fmt.Sprintf("%s from v%d: %s", kmsg.NameForKey(api.ApiKey), version, strings.Join(places, " "))
				fmt.Fprintln(&table, strings.TrimSpace(strings.ReplaceAll(line, "top.", "")))
			}
			last = places
		}
	}
	want, err := os.ReadFile("testdata/codes.txt")
	must(t, err)
	if diff := cmp.Diff(string(want), table.String()); diff != "" {
		t.Error(diff)
	}
	topics, err := kadm.NewClient(k.client(t)).ListTopicsWithInternal(t.Context())
	must(t, err)
	same(t, "the topics that those requests made", len(topics), 0)
}

func TestAFailedMetadataRequestStillNamesTheBrokers(t *testing.T) {
	k := start(t, 1, brokertest.InMemory(), orders)
	c := k.raw(t)
	k.Fail(kmsg.Metadata.Int16(), kerr.LeaderNotAvailable.Code, 1)
	wiretest.Ask[kmsg.Response](c, &kmsg.MetadataRequest{Version: 13, Topics: []kmsg.MetadataRequestTopic{}}) // it names nothing that could fail
	all := wiretest.Ask[*kmsg.MetadataResponse](c, &kmsg.MetadataRequest{})
	same(t, "the brokers", len(all.Brokers), 1)
	same(t, "the places", placesOf(reflect.ValueOf(*all), "", kerr.LeaderNotAvailable.Code), []string{".Topics[orders]"})

	k.Fail(kmsg.Metadata.Int16(), kerr.RebootstrapRequired.Code, 1)
	same(t, "the code at the top", wiretest.Ask[*kmsg.MetadataResponse](c, &kmsg.MetadataRequest{Version: 13}).ErrorCode, kerr.RebootstrapRequired.Code)
}

func TestAFailureReachesAConsumerInAFetchSession(t *testing.T) {
	inBubbles(t, func(t *testing.T, k kafka) {
		consumer := k.client(t, kgo.ConsumeTopics("orders"))
		produce(t, consumer, "placed")
		consume(t, consumer, 1)
		time.Sleep(time.Minute) // its fetches now name no partition
		k.Fail(kmsg.Fetch.Int16(), kerr.TopicAuthorizationFailed.Code, 1)
		wantError(t, consumer.PollFetches(patient(t)).Err(), kerr.TopicAuthorizationFailed)
		produce(t, consumer, "paid")
		same(t, "the next record", consume(t, consumer, 1), []string{"paid"})
	}, orders)
}

func TestAFailedProduceWithoutAcksClosesItsConnection(t *testing.T) {
	k := start(t, 1, brokertest.InMemory())
	k.Fail(kmsg.Produce.Int16(), kerr.NotLeaderForPartition.Code, 1)
	c := k.raw(t)
	c.Send(&kmsg.ProduceRequest{Version: 9})
	c.ExpectHangup()
}
