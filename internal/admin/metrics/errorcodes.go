package metrics

import (
	"reflect"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// eachErrorCode calls found with each error code in a response that is not 0: that of the
// request, and those of its topics, partitions or groups.
func eachErrorCode(response kmsg.Response, found func(code int16)) {
	report := func(code int16) {
		if code != 0 {
			found(code)
		}
	}
	// Produce and Fetch are most of a broker's work, so they are spared reflection.
	switch response := response.(type) {
	case nil:
	case *kmsg.ProduceResponse:
		for _, topic := range response.Topics {
			for i := range topic.Partitions {
				report(topic.Partitions[i].ErrorCode)
			}
		}
	case *kmsg.FetchResponse:
		report(response.ErrorCode)
		for _, topic := range response.Topics {
			for i := range topic.Partitions {
				report(topic.Partitions[i].ErrorCode)
			}
		}
	case *kmsg.OffsetFetchResponse: // before version 8, it repeats its one group in other fields
		layouts()[response.Key()].walk(reflect.ValueOf(kmsg.OffsetFetchResponse{Groups: response.Groups}), report)
	default:
		layouts()[response.Key()].walk(reflect.ValueOf(response).Elem(), report)
	}
}

// A layout says where a struct of kmsg has error codes. Reading that off the types covers every API,
// those that are added later too.
type layout struct {
	codes []int  // the fields that are error codes
	lists []list // the fields that are slices of structs with more
}

type list struct {
	field   int
	element layout
}

// layouts has each response's layout, by its API's key.
var layouts = sync.OnceValue(func() []layout {
	byKey := make([]layout, kmsg.MaxKey+1)
	for key := range byKey {
		if response := kmsg.ResponseForKey(int16(key)); response != nil {
			byKey[key] = layoutOf(reflect.TypeOf(response).Elem())
		}
	}
	return byKey
})

func layoutOf(t reflect.Type) (l layout) {
	for i := range t.NumField() {
		switch field := t.Field(i); {
		case field.Type.Kind() == reflect.Int16 && strings.HasSuffix(field.Name, "ErrorCode"):
			l.codes = append(l.codes, i)
		case field.Type.Kind() == reflect.Slice && field.Type.Elem().Kind() == reflect.Struct:
			if element := layoutOf(field.Type.Elem()); element.codes != nil || element.lists != nil {
				l.lists = append(l.lists, list{i, element})
			}
		}
	}
	return l
}

func (l layout) walk(value reflect.Value, report func(code int16)) {
	for _, field := range l.codes {
		report(int16(value.Field(field).Int()))
	}
	for _, list := range l.lists {
		elements := value.Field(list.field)
		for i := range elements.Len() {
			list.element.walk(elements.Index(i), report)
		}
	}
}
